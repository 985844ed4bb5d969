"""Files and folders that only the server's account may use, and their locks."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.private import *
else:
    from axlr.system.posix.private import *
