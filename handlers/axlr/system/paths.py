"""How a path is spelled, and where it leads."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.paths import *
else:
    from axlr.system.posix.paths import *
