"""A value in the shape of a JSON Schema, for the demo model. It heeds types, choices and lower bounds, and no more."""

from collections.abc import Iterator
from typing import Any

from axlr.core.pointers import referenced
from axlr.core.values import Json

_MOST_PARTS = 200
_MOST_ITEMS = 10
_FORMATTED = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T00:00:00Z",
    "email": "demo@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def sample(schema: Json, text: str) -> Any:
    """Its strings hold `text`."""
    return _sample(schema, schema, text, iter(range(_MOST_PARTS)))


def _sample(schema: Any, root: Json, text: str, budget: Iterator[int]) -> Any:
    def inner(part: Any) -> Any:
        return _sample(part, root, text, budget)

    if next(budget, None) is None:
        return None
    match schema:
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"$ref": str(reference)}:
            return inner(referenced(reference, root))
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]} | {"allOf": [first, *_]}:
            return inner(first)
        case {"type": [kind, *_]}:
            return inner(schema | {"type": kind})
        case {"type": "object"} | {"properties": _}:
            properties = schema.get("properties", {})
            return {name: inner(properties.get(name)) for name in schema.get("required", properties)}
        case {"type": "array"}:
            return [inner(schema.get("items")) for _ in range(int(min(schema.get("minItems", 0), _MOST_ITEMS)))]
        case {"type": "integer" | "number"}:
            return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
        case {"type": "boolean" | "null" as kind}:
            return False if kind == "boolean" else None
        case {"type": "string"}:
            return _FORMATTED.get(schema.get("format")) or text[: int(schema.get("maxLength", len(text)))]
    return text
