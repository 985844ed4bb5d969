"""What runs commands on this system, and what it can enforce."""

import sys

if sys.platform == "win32":
    from axlr.tools.commands.windows import JobLauncher as Launcher
    from axlr.tools.commands.windows import enforcement, landlock_version, why_unconfinable
else:
    from axlr.tools.commands.enforcement import enforcement, why_unconfinable
    from axlr.tools.commands.jail.kernel import landlock_version
    from axlr.tools.commands.launcher import Launcher

__all__ = ["Launcher", "enforcement", "landlock_version", "why_unconfinable"]
