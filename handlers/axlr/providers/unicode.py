"""Lone surrogates, which JSON escapes can spell and UTF-8 cannot."""

import json
from typing import Any

import msgspec


def repaired_text(text: str) -> str:
    """Joins the halves of a pair, and puts U+FFFD for any other surrogate."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def repaired(value: Any) -> Any:
    """The same for every string of a JSON value. Raises ValueError for NaN and infinities."""
    return msgspec.json.decode(repaired_text(json.dumps(value, ensure_ascii=False)))
