"""The event loop, signals and listening sockets."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.events import *
else:
    from axlr.system.posix.events import *
