"""The time of day."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.clock import *
else:
    from axlr.system.posix.clock import *
