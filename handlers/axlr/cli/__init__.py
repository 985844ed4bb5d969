"""The commands `axlr-serve` and `axlrctl`."""
