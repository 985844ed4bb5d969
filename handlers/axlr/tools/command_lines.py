"""How a command line for `local_exec` meets the gate. It is judged, shown and run as a call of the shell."""

import os
import shlex
from collections.abc import Sequence
from pathlib import PurePath, PurePosixPath

from axlr.core.call import Basis
from axlr.core.values import Json
from axlr.system.programs import SHELL
from axlr.tools.commands import arguments as canonical
from axlr.tools.previews import Preview, locate
from axlr.tools.rules import Compound, Fields, Parts
from axlr.tools.shell import UnreadableLineError, read_line
from axlr.tools.types import Scope, Step
from axlr.tools.workspace import Workspace

MAX_ARGS = 10_000

_AT_THE_ROOT = Basis(".")

SCHEMA: Json = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "description": f"A line for `{' '.join(SHELL)}`, in place of program and args."},
        **canonical.SCHEMA["properties"],
        "args": canonical.SCHEMA["properties"]["args"] | {"maxItems": MAX_ARGS},
    },
    "additionalProperties": False,
    "if": {"anyOf": [{"required": ["program"]}, {"required": ["args"]}]},
    "then": {"required": ["program"], "not": {"required": ["command"]}},
    "else": {"required": ["command"]},
}


async def normalise(scope: Scope, arguments: Json, step: Step | None) -> Json:
    """A client's `program` is never taken for a line: it may be a name that the client did not choose."""
    return canonical.normalise(scope.workspace, arguments) if step or "command" in arguments else arguments


async def preview(scope: Scope, arguments: Json, step: Step | None) -> Preview:
    return Preview(locate(scope.workspace, arguments["cwd"]) if "cwd" in arguments else _AT_THE_ROOT)


def rule_fields(workspace: Workspace, arguments: Json, cwd: object = None) -> Fields:
    """`cwd` is the call's folder, if that has been resolved already."""
    cwd = cwd or workspace.judged(arguments.get("cwd", "."))
    argv = [arguments["program"], *arguments.get("args", ())]
    fields = arguments | {"cwd": cwd} | _words(workspace, arguments.get("cwd", "."), argv)
    return Compound(fields, lambda: _commands(workspace, arguments, argv, cwd))


def _words(workspace: Workspace, folder: str, argv: Sequence[str]) -> Json:
    program, *args = argv
    if ".." in PurePath(program).parts:  # Else a rule for `scripts/.*` would allow `scripts/../../bin/rm`.
        program = os.path.realpath(PurePath(workspace.root, folder, program))
    return {"program": program, "args": args, "command": shlex.join([program, *args])}


def _commands(workspace: Workspace, arguments: Json, argv: Sequence[str], cwd: object) -> Parts:
    """Each command of a shell line, as if it were a call of its own. A `cd` at the start counts as their `cwd`."""
    try:
        line = read_line(argv)
    except UnreadableLineError:
        return Parts([None])
    if line is None:
        return Parts(())
    start = arguments.get("cwd", ".")

    def called(commands: Sequence[Sequence[str]], folder: str, cwd: object) -> list[Fields]:
        return [arguments | {"cwd": cwd} | _words(workspace, folder, words) for words in commands]

    plain = line.plain and not (arguments.get("stdin") and len(line.commands) > 1)  # Which would read the input?
    if line.folder is None:
        commands = called(line.commands, start, cwd)
        return Parts(commands, commands if plain else ())
    folder = str(PurePosixPath(start, line.folder))
    entered = workspace.judged(folder)
    commands = called(line.commands[1:], folder, entered)
    commands += () if line.only_in_folder else called(line.commands[1:], start, cwd)
    inside = isinstance(entered, str) and entered.partition("/")[0] != ".."
    return Parts([*called(line.commands[:1], start, cwd), *commands], commands if plain and inside else ())
