"""Windows 10, Windows Server 2016 and later."""
