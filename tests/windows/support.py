"""Servers and programs on Windows, and how to tell Windows itself from Wine."""

import ctypes
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
import pywintypes
import win32api
import win32con
import win32event

from tests.support.deployment import Deployment
from tests.support.waiting import PATIENCE

UNDER_WINE = hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
not_under_wine = pytest.mark.skipif(UNDER_WINE, reason="Wine keeps no ACL and shows no reparse point")

AXLR_SERVE = [sys.executable, "-P", "-c", "import sys; from axlr.cli.serve import main; sys.exit(main())"]
AXLRCTL = [sys.executable, "-P", "-c", "import sys; from axlr.cli.ctl import main; sys.exit(main())"]

_CTRL_C = """
import ctypes, sys
kernel32 = ctypes.WinDLL("kernel32")
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def in_its_own_console(command, **options):
    ctypes.WinDLL("kernel32").SetConsoleCtrlHandler(None, False)  # A child would inherit that Ctrl-C is ignored.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **streams | options)


def press_ctrl_c(process):
    subprocess.run([sys.executable, "-S", "-c", _CTRL_C, str(process.pid)], check=True, capture_output=True)


class WindowsDeployment(Deployment):
    def spawn(self, *arguments):
        """Under Wine, Python does not start with its output appended to a file."""
        self.configure()
        log = self.log_file.open("ab", buffering=0)
        self.process = process = in_its_own_console(
            [*AXLR_SERVE, f"--config={self.config_file}", *arguments], bufsize=0
        )

        def copy():
            with log, process.stdout:
                shutil.copyfileobj(process.stdout, log)

        threading.Thread(target=copy, daemon=True).start()

    def log_text(self, offset=0):
        return super().log_text(offset).replace("\r\n", "\n")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE)


def python(script, *arguments):
    """The arguments of `local_exec`."""
    return {"program": sys.executable, "args": ["-S", "-c", script, *arguments]}


def is_alive(pid):
    with suppress(pywintypes.error):
        return win32event.WaitForSingleObject(win32api.OpenProcess(win32con.SYNCHRONIZE, False, pid), 0) != 0
    return False


def make_junction(link, target):
    subprocess.run(["cmd", "/d", "/c", "mklink", "/J", str(link), str(target)], check=True, capture_output=True)
