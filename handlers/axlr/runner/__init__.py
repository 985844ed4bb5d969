"""Everything that happens after a command is accepted: turns, calls, recovery and upkeep."""
