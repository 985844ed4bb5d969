"""Following a reference in a JSON Schema."""

from typing import Any, NoReturn
from urllib.parse import unquote

from axlr.core.values import Json

_SHOWN_CHARACTERS = 300


def pointed_to(schema: Json, reference: str) -> Any:
    """Raises ValueError for an address, an anchor, or a pointer that leads nowhere."""
    target: Any = schema
    try:
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise ValueError
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        shown = reference[:_SHOWN_CHARACTERS]
        raise ValueError(f"$ref must be a JSON pointer into the schema, and {shown} is not") from None
    return target


def referenced(reference: str, schema: Json) -> Any:
    """None where `pointed_to` raises."""
    try:
        return pointed_to(schema, reference)
    except ValueError:
        return None


def refuse_to_fetch(uri: str) -> NoReturn:
    """The `retriever` of every validator."""
    raise ValueError("references outside the schema are not fetched")
