"""How a program is found, and what it finds around it."""

import sys

if sys.platform == "win32":
    from axlr.system.windows.programs import *
else:
    from axlr.system.posix.programs import *
