"""The entries of an open folder. Everything here blocks, and follows no link."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.folders import *
else:
    from axlr.system.posix.folders import *
