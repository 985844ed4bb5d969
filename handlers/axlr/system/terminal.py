"""The terminal of the person who runs a command."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.terminal import *
else:
    from axlr.system.posix.terminal import *
