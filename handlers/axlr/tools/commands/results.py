"""A command's output, as the API gives it and as a model reads it."""

import codecs
import os
from collections.abc import Sequence
from typing import Literal

from axlr.config.redaction import Redactor
from axlr.core.outcome import Result
from axlr.core.values import Json
from axlr.tools.commands.jail.capture import Kept

STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")


class StreamText:
    """One stream's bytes as text without secrets. A character or a secret may be split between pieces."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = ""

    def feed(self, kept: Kept, *, last: bool = False) -> str:
        head, left_out, tail = kept
        before = ""
        if left_out:
            before = self._redactor.before_cut(self._held + self._decode(head, True))
            text = self._decode(tail, last)
        else:
            text = self._held + self._decode(head + tail, last)
        ready, self._held = (self._redactor(text), "") if last else self._redactor.so_far(text)
        return (
            f"{before}\n[... {left_out} bytes left out ...]\n{self._redactor.after_cut(ready)}" if left_out else ready
        )

    def end(self) -> str:
        return self.feed((b"", 0, b""), last=True)


def command_output(exit_code: int | None, stdout: Kept, stderr: Kept, notes: Sequence[str], redact: Redactor) -> Json:
    """`exit_code` is negative for a signal. `notes` say what the sandbox did, and follow the command's own errors."""
    text, errors = (StreamText(redact).feed(kept, last=True) if any(kept) else "" for kept in (stdout, stderr))
    if notes and errors and not errors.endswith("\n"):
        errors += "\n"
    discarded = stdout[1] + stderr[1]
    return {
        "exit_code": 128 - exit_code if exit_code and exit_code < 0 else exit_code,
        "stdout": text,
        "stderr": errors + "".join(f"[The sandbox {redact(note)}]\n" for note in notes),
        "captured_bytes": sum(len(head) + len(tail) for head, _, tail in (stdout, stderr)),
        "discarded_bytes": discarded,
        "truncated": discarded > 0,
    }


def plain_text(result: Result) -> str:
    """How it ended comes last, where a cut of the middle leaves it."""
    output = result.output or {}
    stdout, stderr = (output.get(name, "").replace(os.linesep, "\n") for name in STREAMS)
    parts = [stdout.removesuffix("\n")]
    if stderr:
        parts.append("[stderr]\n" + stderr.removesuffix("\n"))
    if result.error:
        parts.append(f"[{result.error.code}: {result.error.message}]")
    elif "process_id" in output:
        parts.append(f"[process_id={output['process_id']}: {output['message']}]")
    else:
        parts.append("[exited with status 0]" if any(parts) else "[exited with status 0 and no output]")
    return "\n".join(filter(None, parts))
