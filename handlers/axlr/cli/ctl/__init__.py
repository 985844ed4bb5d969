"""The command `axlrctl`. A command's module is imported only when that command runs: see `table.py`."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import click

from axlr.cli.ctl.context import Ctl, Exit
from axlr.cli.ctl.groups import TableGroup, shared_options
from axlr.cli.ctl.table import COMMANDS
from axlr.client.errors import ClientError
from axlr.config.faults import ConfigError
from axlr.system.programs import use_utf8
from axlr.version import __version__

YOUNG_OBJECTS = 200_000
"""More than the imports make. They leave next to no garbage, so looking for it would only delay each command."""

_EXAMPLES = """\b
Examples:
  axlrctl run "read README.md"            one turn; asks before each call
  axlrctl chat                            a conversation
  axlrctl calls --pending                 what waits for an approver
  axlrctl --json sessions                 for scripts
  axlrctl COMMAND --help                  more about a command
"""


@click.group(
    cls=TableGroup,
    table=COMMANDS,
    params=shared_options(),
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="axlrctl %(version)s")
def axlrctl() -> None:
    """The client and the operator's tool for axlr-serve. With no options it uses the server of `axlr-serve --dev`."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        gc.set_threshold(YOUNG_OBJECTS)
        atexit.register(gc.freeze)  # or the exit searches every module for garbage, several times
        use_utf8()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    ctl = Ctl()
    try:
        # On Windows, click would put variables' values and files' names into prompts and JSON, however they are quoted.
        status = axlrctl.main(argv, "axlrctl", obj=ctl, standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else Exit.OK
    except click.UsageError as error:
        error.show()
        return Exit.USAGE
    except click.ClickException as error:
        faults = [error.format_message()]
    except ConfigError as error:
        faults = error.faults
    except ClientError as error:
        faults = [str(error)]
    except click.Abort:
        return Exit.CANCELLED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return Exit.ERROR
    except OSError as error:
        faults = [f"{error.filename}: {error.strerror}" if error.filename else str(error)]
    finally:
        ctl.close()
    for fault in faults:
        ctl.note(f"axlrctl: {fault}")
    return Exit.ERROR
