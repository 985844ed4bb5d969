"""The limits that a worker process sets for itself."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.limits import *
else:
    from axlr.system.posix.limits import *
