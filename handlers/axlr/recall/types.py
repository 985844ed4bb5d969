"""What passes between search and the layers above it. It is cheap to import, which the rest of the package is not."""

from collections.abc import Callable
from typing import Literal, NamedTuple

API_SECONDS = 1.5
TOOL_SECONDS = 10
"""How long the embedding of a query may take. After that the search is lexical."""

MAX_FILE_BYTES = 1 << 20
MAX_WORDS = 24

Mode = Literal["update", "rebuild"]


class Readable(NamedTuple):
    """The workspace as `local_read` sees it. Paths are relative, and both functions may block."""

    admits: Callable[[str], bool]
    """Whether no rule rejects the path."""
    read: Callable[[str, int], bytes | None]
    """Up to so many bytes of a regular file that is reached through no link, whatever the rules say; else None."""


class Period(NamedTuple):
    """From `after` up to but not including `before`, as the store writes times."""

    after: str = ""
    before: str = "~"


ALWAYS = Period()


class MessageHit(NamedTuple):
    session_id: str
    message_seq: int
    title: str | None
    excerpt: str
    time: str


class FileHit(NamedTuple):
    path: str
    start_line: int
    end_line: int
    text: str


class ActiveSession(NamedTuple):
    """The fields after the title are about its messages within the period that was asked for."""

    session_id: str
    title: str | None
    message_seq: int
    last_message_seq: int
    first_time: str
    last_time: str
