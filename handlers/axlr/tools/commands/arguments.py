"""The arguments of `local_exec`: their schema, the shorter one for models, and their canonical form."""

import os

from axlr.core.values import Json
from axlr.system.programs import SHELL, SHELL_NAME
from axlr.tools.schemas import object_schema
from axlr.tools.workspace import MAX_PATH_CHARACTERS, Workspace

MAX_TIMEOUT_MS = 3_600_000

_HOST = r"^((\*\.)?[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?$"

SCHEMA = object_schema(
    {"program": {"type": "string", "minLength": 1, "maxLength": MAX_PATH_CHARACTERS}},
    {
        "args": {"type": "array", "items": {"type": "string"}},
        "cwd": {"type": "string", "maxLength": MAX_PATH_CHARACTERS},
        "stdin": {"type": "string"},
        "timeout_ms": {"type": "integer", "minimum": 1, "maximum": MAX_TIMEOUT_MS},
        "background": {"type": "boolean"},
        "max_output_bytes": {"type": "integer", "minimum": 1, "maximum": 1024 * 1024},
        "network": {"type": "array", "maxItems": 32, "items": {"type": "string", "pattern": _HOST, "maxLength": 260}},
    },
)
"""Of the canonical form, which is what is judged, shown, stored and run."""

MODEL_SCHEMA = object_schema(
    {"command": {"type": "string", "description": f"The command to run, as typed in a shell ({SHELL_NAME})"}},
    {
        "timeout_ms": {"type": "integer"},
        "background": {"type": "boolean", "description": "Leave it running, as for a server"},
        "network": {"type": "array", "items": {"type": "string"}, "description": "Hosts that it must reach, if any"},
    },
)
"""It has no `cwd`, for which small models make up an absolute path. A line can `cd`."""


def normalise(workspace: Workspace, arguments: Json) -> Json:
    """A command line goes to the shell. What has no single meaning is left for the schema to refuse."""
    if arguments.get("args") not in (None, []):
        return arguments
    line, program = arguments.get("command"), arguments.get("program")
    if line is None and _is_a_line(workspace, program, arguments.get("cwd", ".")):
        line = program
    elif program is not None:
        return arguments
    if not isinstance(line, str):
        return arguments
    rest = {name: value for name, value in arguments.items() if name not in ("command", "program", "args")}
    return {"program": SHELL[0], "args": [*SHELL[1:], line], **rest}


def _is_a_line(workspace: Workspace, program: object, cwd: object) -> bool:
    """Small models write `program: "uname -s"`. The name of a real file, spaces and all, stays a program."""
    if not isinstance(program, str) or not isinstance(cwd, str) or len(program.split(maxsplit=1)) < 2:
        return False
    folders = [os.path.join(workspace.root, cwd)] if os.path.dirname(program) else os.get_exec_path()
    return not any(os.path.lexists(os.path.join(folder, program)) for folder in folders)
