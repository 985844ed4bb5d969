"""An output schema in the part of JSON Schema that providers turn into a grammar.

Bounds and patterns are left to our own check. A schema whose answers such a grammar would rule out is not sent.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from axlr.core.pointers import referenced
from axlr.core.values import Json
from axlr.providers.profiles import ModelProfile
from axlr.providers.types import ModelRequest, ToolSet

_MOST_PARTS = 1000
_MOST_LEVELS = 32
# Both OpenAI and Anthropic know these.
_FORMATS = ("date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BEYOND_GRAMMARS = frozenset({"allOf", "if", "patternProperties", "dependentSchemas", "prefixItems", "$dynamicRef"})


class _InexpressibleError(Exception):
    pass


def constrainable(request: ModelRequest, profile: ModelProfile) -> ModelRequest:
    """The request with its schema as this provider takes it, or with none."""
    alone = not request.tools.specs or request.last_repair
    when = profile.constrains_output
    schema = _reduced(request.output_schema) if when == "with_tools" or (when == "without_tools" and alone) else None
    return replace(request, output_schema=schema, tools=ToolSet() if schema and when != "with_tools" else request.tools)


def named_format(schema: Json) -> Json:
    """For OpenAI's two wires, whose strict mode knows no optional property."""
    return {"name": "output", "schema": schema, "strict": _all_required(schema)}


def _reduced(schema: Json | None) -> Json | None:
    try:
        result = _part(schema, schema, 0, iter(range(_MOST_PARTS)))
    except _InexpressibleError:
        return None
    return result if result.get("type") == "object" else None  # OpenAI takes nothing else at the top


def _part(schema: Any, root: Any, level: int, budget: Iterator[int]) -> Json:
    """References are written out, so a schema that refers to itself runs out of levels. Anthropic refuses those."""
    if not isinstance(schema, dict) or schema.keys() & _BEYOND_GRAMMARS:
        raise _InexpressibleError
    if level > _MOST_LEVELS or next(budget, None) is None:
        raise _InexpressibleError

    def inner(part: Any) -> Json:
        return _part(part, root, level + 1, budget)

    described = {"description": schema["description"]} if "description" in schema else {}
    choices = schema.get("anyOf") or schema.get("oneOf")
    if ("$ref" in schema or choices) and schema.keys() & {"properties", "items"}:
        raise _InexpressibleError
    if "$ref" in schema:
        return inner(referenced(schema["$ref"], root)) | described
    if choices:
        return {"anyOf": [inner(part) for part in choices]} | described
    kind = schema.get("type", "object" if "properties" in schema else None)
    if "enum" in schema or "const" in schema:
        return _choice(schema.get("enum", [schema.get("const")])) | described
    if isinstance(kind, list):
        return {"anyOf": [inner(schema | {"type": one}) for one in kind]}
    if kind == "array":
        return {"type": kind, "items": inner(schema.get("items"))} | described
    if kind == "object":
        return _closed(schema, {name: inner(part) for name, part in schema.get("properties", {}).items()}) | described
    if kind is None:
        raise _InexpressibleError
    known = {"format": schema["format"]} if kind == "string" and schema.get("format") in _FORMATS else {}
    return {"type": kind} | known | described


def _choice(values: list[Any]) -> Json:
    """OpenAI wants a type beside every `enum`."""
    names = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
    if not values or any(type(value) not in names for value in values):
        raise _InexpressibleError
    kinds = dict.fromkeys(map(type, values))
    typed = [{"type": names[kind], "enum": [value for value in values if type(value) is kind]} for kind in kinds]
    return typed[0] if len(typed) == 1 else {"anyOf": typed}


def _closed(schema: Json, properties: Json) -> Json:
    """A grammar allows no key that it does not name. A property that may be null, or has a default, is asked for."""
    required, given = schema.get("required", ()), schema.get("properties", {})
    if not properties or schema.get("additionalProperties", False) is not False or set(required) - set(properties):
        raise _InexpressibleError
    asked = [
        name
        for name, part in properties.items()
        if name in required
        or "default" in given[name]
        or any(one.get("type") == "null" for one in part.get("anyOf", ()))
    ]
    return {"type": "object", "properties": properties, "required": asked, "additionalProperties": False}


def _all_required(schema: Json) -> bool:
    properties = schema.get("properties", {})
    inner = [*properties.values(), *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]
    return len(schema.get("required", ())) == len(properties) and all(map(_all_required, inner))
