"""Python's own clock."""

import time

time_ns = time.time_ns
"""Exact to a microsecond or better, so that what happens in turn gets times in turn."""
