"""A call's result as a model reads it: plain text that it can copy from, within a share of the window.

All of it follows from the stored call and result, so a history is the same whenever it is built.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import json
from msgspec.structs import replace

from axlr.context.blocks import blocks_text, is_blocks
from axlr.context.text import excerpt, render, size
from axlr.core.outcome import Result
from axlr.core.reminders import inert, inert_json
from axlr.core.transcript import Entry, ToolUse
from axlr.core.values import Json
from axlr.tools.commands.results import plain_text
from axlr.tools.files.diff import shown_name
from axlr.tools.files.seen import Page, Sight, change_of

NOTE_BYTES = 200
MIN_PAGE_BYTES = 200
EDITED_BYTES = 8000

_ESCAPED = "[The < of each system-reminder tag is shown here as &lt;]"
_EDITED = "Edited {}. The change is saved, and needs no further call."
_UNCERTAIN = "[This result is uncertain: the call may have had all, part or none of its effect.]"
_MORE_HITS = "[There are more. Narrow it with path, glob or a more exact pattern.]"
_ALLOWED_FILES_ONLY = "[Files that need an approval to read were left out.]"
_RECALL_TOOLS = ("search_conversations", "conversation_read", "workspace_search")
_RECALL_TEXTS = ("excerpt", "content", "text")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{2000,}={0,2}")
_HALF_A_RUN = re.compile(r"[A-Za-z0-9+/]{1000}")


@dataclass(frozen=True, slots=True)
class Shown:
    text: str
    sight: Sight | None = None
    """What the model now knows of a file."""


def show_all(answered: Sequence[tuple[ToolUse, Entry]], max_bytes: int) -> list[Shown]:
    """The results of one step share `max_bytes` evenly, and what one does not need goes to the others."""
    shown = [show(use, entry) for use, entry in answered]
    by_size = sorted((size(each.text), index) for index, each in enumerate(shown))
    for done, (needed, index) in enumerate(by_size):
        if needed > (share := max_bytes // (len(shown) - done)):
            shown[index] = show(*answered[index], share)
        max_bytes -= min(needed, share)
    return shown


def show(use: ToolUse, entry: Entry, max_bytes: int | None = None) -> Shown:
    if entry.edited is not None:  # the model has not seen the file as that version leaves it
        room = EDITED_BYTES if max_bytes is None else min(max_bytes // 2, EDITED_BYTES)
        note = render("edited", arguments=excerpt(inert_json(json.encode(entry.edited).decode()), room))
        rest = max_bytes and max(max_bytes - size(note), room)
        return Shown(f"{note}\n{show(replace(use, arguments=entry.edited), replace(entry, edited=None), rest).text}")
    result = entry.result
    if result and result.output and not result.error:
        if use.tool == "local_read" and not is_blocks(result.output):
            return _file_page(use.arguments["path"], result.output, max_bytes)
        if use.tool in ("local_search", "local_find"):
            return Shown(_hits(result.output, max_bytes))
        if use.tool == "web_read":
            return Shown(_web_page(int(use.arguments.get("offset", 0)), result.output, max_bytes))
        if use.tool in ("local_write", "local_edit"):
            done = _EDITED if use.tool == "local_edit" else "Wrote {}."
            return Shown(_lines(done.format(use.arguments["path"])), change_of(use.arguments))
    text = _lines(_whole(use.tool, result) if result else entry.text)
    return Shown(text if max_bytes is None else excerpt(text, max_bytes))


def _whole(tool: str, result: Result) -> str:
    if tool in ("local_exec", "local_process") and result.output:
        parts = [plain_text(result)]
    else:
        parts = [_without_base64(_output_text(tool, result.output))] if result.output is not None else []
        if error := result.error:
            repeats_the_output = parts and error.message[:40] in parts[0]
            parts.insert(0, f"Error ({error.code}):" + ("" if repeats_the_output else f" {error.message}"))
    return "\n".join(filter(None, [*parts, _UNCERTAIN if result.uncertain else ""])) or "[The result is empty.]"


def _output_text(tool: str, output: Json) -> str:
    if is_blocks(output):
        return blocks_text(output)
    if tool in _RECALL_TOOLS:
        return _records(output)
    value = output["result"] if output.keys() == {"result"} else output
    return value if isinstance(value, str) else _compact(value)


def _records(output: Json) -> str:
    """Each record is a line of JSON, followed by its text as it is."""
    parts = []
    for record in (record for value in output.values() if isinstance(value, list) for record in value):
        facts = _compact({name: value for name, value in record.items() if name not in _RECALL_TEXTS})
        parts.append("\n".join([facts, *(record[name] for name in _RECALL_TEXTS if record.get(name))]))
    rest = {name: value for name, value in output.items() if not (value and isinstance(value, list))}
    return "\n\n".join([*parts, _compact(rest)])


def _file_page(path: str, output: Json, max_bytes: int | None) -> Shown:
    offset, whole = output["start_offset_bytes"], output["content"]
    text = _head(whole, max_bytes)
    if last := len(text) == len(whole) and not output["truncated"]:
        empty = "[It is empty.]" if offset == 0 else "[That is past its end.]"
        return Shown(_lines(text or empty), Page(path, offset, text, last))
    first_line = output.get("start_line", None if offset else 1)
    if first_line and "\n" in text:
        text = text[: text.rindex("\n") + 1]
        note = f"[There is more. Go on with start_line={first_line + text.count(chr(10))}]"
    elif first_line:
        note = (
            f"[Line {first_line} is too long for one read. Its rest is at offset_bytes={offset + size(text)}]\n"
            f"[Or skip its rest with start_line={first_line + 1}]"
        )
    else:
        note = f"[There is more. Go on with offset_bytes={offset + size(text)}]"
    return Shown(_lines(text, note), Page(path, offset, text, last))


def _hits(output: Json, max_bytes: int | None) -> str:
    lines = [f"{shown_name(hit['path'])}:{hit['line']}:{hit['text']}\n" for hit in output.get("matches", ())]
    whole = "".join(lines + [f"{shown_name(path)}\n" for path in output.get("paths", ())])
    text = _head(whole, max_bytes)
    notes = [_MORE_HITS] if output["truncated"] or text != whole else []
    notes += [_ALLOWED_FILES_ONLY] if output.get("allowed_files_only") else []
    return _lines(text[: text.rfind("\n") + 1] or text or "[Nothing matches.]", "\n".join(notes))


def _web_page(offset: int, output: Json, max_bytes: int | None) -> str:
    source = f"[{output['final_url']}]\n"
    text = _head(output["content"], max_bytes and max_bytes - size(source))
    more = output["truncated"] or len(text) < len(output["content"])
    return _lines(source + text, f"[There is more. Go on with offset={offset + len(text)}]" if more else "")


def _head(text: str, max_bytes: int | None) -> str:
    """Leaves room for a note."""
    if max_bytes is None:
        return text
    return text.encode()[: max(max_bytes - NOTE_BYTES, MIN_PAGE_BYTES)].decode(errors="ignore")


def _lines(text: str, note: str = "") -> str:
    """A tool's text, which cannot pose as the rail, and our notes on it."""
    safe = inert(text)
    for line in filter(None, (_ESCAPED if len(safe) != len(text) else "", note)):
        safe += line if safe.endswith("\n") else f"\n{line}"
    return safe


def _compact(value: object) -> str:
    return inert_json(json.encode(value).decode())


def _without_base64(text: str) -> str:
    """Letters of one case alone are something else, such as hex digits or a gene."""

    def note(run: re.Match[str]) -> str:
        one_case = run[0] in (run[0].lower(), run[0].upper())
        return run[0] if one_case else f"[{len(run[0])} characters of base64]"

    # Every run covers one of these blocks. Trying them is fifty times as quick as a search, which tries each word.
    has_run = any(_HALF_A_RUN.match(text, start) for start in range(0, len(text), 1000))
    return _BASE64.sub(note, text) if has_run else text
