"""Starting and ending child processes."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.processes import *
else:
    from axlr.system.posix.processes import *
