"""A list's cursor is opaque to clients. Inside, it is the sort key of the last item that they were given."""

import re

from axlr.core.errors import ApiError

ID = r"[0-9a-f]{32}"
NUMBER = r"[0-9]{1,15}"


def checked(cursor: str | None, pattern: str) -> str | None:
    if cursor is not None and not re.fullmatch(pattern, cursor):
        raise ApiError("invalid_cursor", "cursor: not a next_cursor that this list gave")
    return cursor


def number(cursor: str | None) -> int:
    return int(checked(cursor, NUMBER) or 0)
