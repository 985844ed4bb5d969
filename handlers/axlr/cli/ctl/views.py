"""How calls, results and times are put to a person."""

import re
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from axlr.cli.ctl import layout
from axlr.cli.ctl.escaping import escaped_json, exact, one_line
from axlr.cli.ctl.lookup import short
from axlr.system.terminal import is_terminal

if TYPE_CHECKING:
    from axlr_contract.models import Call, Result, ToolProgressPayload, Usage

GIST_CHARACTERS = 100
INTERRUPTIONS = {
    "cancelled": "The turn was cancelled.",
    "uncertain": "A call may or may not have had its effect. Check before you repeat it: axlrctl calls --unreviewed",
    "max_steps": "The turn used up its steps. Send another prompt to go on.",
    "budget_exceeded": "The session's budget is spent. Raise it with `axlrctl set`.",
}
_IN_THE_DIFF = ("content", "old_text", "new_text", "edits")
_CUT_DIFF = re.compile(r"\n\\ \d+ more characters are not shown\n\Z")
_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")


def call_in_full(call: "Call", *, with_diff: bool = True) -> str:
    """Nothing is cut. Each row that comes from the call starts with a margin, so none can pass for our own."""
    origin = f"session {short(call.session_id)}" if call.session_id else "direct"
    about = one_line(f"{call.tool}  call {short(call.call_id)}, {origin}, owner {call.owner}, agent {call.agent}")
    lines = layout.sentence(about, bold=True)
    if call.identity and call.identity.kind == "plugin":
        tool, server = escaped_json(call.identity.tool_name), escaped_json(call.identity.plugin_id)
        lines += layout.rows(f"tool {tool} of {server}", "  ")
    lines += _request(call, with_diff)
    for caution in _cautions(call):
        lines += layout.sentence(one_line(caution), fg="yellow", bold=True)
    return "\n".join(lines)


def is_whole(diff: str) -> bool:
    return not _CUT_DIFF.search(diff)


def _request(call: "Call", with_diff: bool) -> Iterator[str]:
    given = call.arguments
    if change := call.preview or call.approved_diff:
        whole = is_whole(change)
        yield from layout.fields({name: value for name, value in given.items() if not (whole and name in _IN_THE_DIFF)})
        yield from layout.diff(change) if with_diff else ()
        return
    if _is_command(call) and (script := _script(given)) is not None:
        yield from layout.fields({name: value for name, value in given.items() if name != "args"})
        yield '  args: "-c" and this script'
        yield from layout.numbered(script)
    else:
        yield from layout.fields(given)


def _script(arguments: Mapping[str, Any]) -> str | None:
    match arguments:
        case {"program": str(shell), "args": ["-c", str(script)]} if _SHELL.fullmatch(shell):
            return script
    return None


def _cautions(call: "Call") -> Iterator[str]:
    """They come last, where a long call cannot push them off the screen."""
    if _is_command(call) and (hosts := call.arguments.get("network")):
        yield f"Network: it asks to reach {escaped_json(hosts)}, and could send there what it can read."
    if _is_command(call) and call.arguments.get("background"):
        yield "Background: it keeps running after the call ends."
    if call.warning and call.status == "pending_approval":
        yield f"Warning: {call.warning}"


def _is_command(call: "Call") -> bool:
    return call.tool == "local_exec"


def call_outcome(call: "Call") -> str:
    decided = f" ({call.decision} by {call.approver}{f': {call.reason}' if call.reason else ''})" * bool(call.decision)
    lines = [one_line(outcome(call.status, call.result) + decided)]
    if call.edited_by:
        lines.append(one_line(f"The arguments are {call.edited_by}'s version."))
    if review := call.review:
        lines.append(
            one_line(f"Reviewed by {review.reviewer}: {review.finding.replace('_', ' ')}. {review.note or ''}")
        )
    output = layout.fields(call.result.output or {} if call.result else {})
    return "\n".join([*(row for line in lines for row in layout.sentence(line)), *output])


def outcome(status: str, result: "Result | None") -> str:
    return f"{status}: {result.error.message}" if result and result.error else status


def gist(arguments: Mapping[str, Any], *, whole: bool = False) -> str:
    """A reminder of what a call is, on one line. Never the ground for a decision."""
    script = _script(arguments)
    named = {name: value for name, value in arguments.items() if script is None or name not in ("program", "args")}
    words = [f"{one_line(name)}={escaped_json(value)}" for name, value in named.items()]
    if script is not None:  # last, since nothing marks its end
        lines = script.split("\n")
        words.append(f"{one_line(arguments['program'])} -c {' ↵ '.join(map(exact, lines))}")
    text = " ".join(words)
    return text if whole or len(text) <= GIST_CHARACTERS else f"{text[: GIST_CHARACTERS - 1]}…"


def usage(spent: "Usage") -> str:
    if spent.requests == spent.unmetered_requests:
        return ""
    cost = "" if spent.cost_usd is None else f", ${spent.cost_usd:.4f}"
    return f"{spent.input_tokens:,} tokens in, {spent.output_tokens:,} out{cost}"


def progress(report: "ToolProgressPayload") -> str:
    return f"{report.progress:g}{f' of {report.total:g}' if report.total else ''} {report.message or ''}".strip()


def listed_id(identifier: str) -> str:
    """Short for a person, who can give it to any command as it is, and whole in a pipe."""
    return short(identifier) if is_terminal(sys.stdout) else identifier


def local_time(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"
