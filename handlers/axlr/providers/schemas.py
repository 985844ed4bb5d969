"""A tool's JSON Schema, loosened to what providers take. Arguments are still checked against the original."""

from collections.abc import Iterator
from typing import cast

from axlr.core.pointers import referenced
from axlr.core.values import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
# OpenAI and Anthropic refuse these at the top of a schema.
_REFUSED_AT_THE_TOP = frozenset({*_COMBINATORS, "not", "enum", "const", "$ref"})
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"})
_INNER_SCHEMAS = frozenset(
    {*_COMBINATORS, "items", "prefixItems", "contains", "additionalProperties", "not", "if", "then", "else"}
)
# llama.cpp writes a bound out in its grammar, and drops a grammar that grows too large. No model counts so far.
_LARGE_BOUND = 1000
_PLAIN_DEPTH = 24
_PLAIN_REFERENCES = 200
_ANY_VALUE: Json = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}


def adapted(schema: Json, *, plain: bool) -> Json:
    """An object with `properties` at the top. What the top referred to or combined lends it its properties."""
    schema = cast("Json", _repaired(schema))
    properties, required = _gathered(schema, schema, set())
    result = {name: value for name, value in schema.items() if name not in _REFUSED_AT_THE_TOP}
    result |= {"type": "object", "properties": properties}
    if required:
        result["required"] = list(dict.fromkeys(required))
    return _plain(result, schema, (), iter(range(_PLAIN_REFERENCES))) if plain else result


def _gathered(schema: object, root: Json, seen: set[int]) -> tuple[Json, list[str]]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return {}, []
    seen.add(id(schema))
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    parts = [(name, part) for name in _COMBINATORS for part in schema.get(name, ())]
    for keyword, part in [("$ref", referenced(schema.get("$ref", ""), root)), *parts]:
        more, needed = _gathered(part, root, seen)
        alternative = keyword in ("anyOf", "oneOf")
        for name, shape in more.items():
            if properties.setdefault(name, shape) != shape and alternative:
                properties[name] = {"anyOf": [properties[name], shape]}
        if not alternative:
            required += needed
    return properties, required


def _repaired(schema: object) -> object:
    """Mends, at every depth, what is valid in some draft or common in practice, and refused by some provider."""
    if isinstance(schema, list):
        return [_repaired(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for name, value in schema.items():
        if name in _NAMED_SCHEMAS and isinstance(value, dict):
            result[name] = {key: {} if part is True else _repaired(part) for key, part in value.items()}
        elif not _unwelcome(name, value):
            result[name] = _repaired(value) if name in _INNER_SCHEMAS else value
    if isinstance(items := result.get("items"), list):
        # Anthropic takes only draft 2020-12, which has no list here.
        result["items"] = {"anyOf": items} if items else {}
    elif "array" in _types(result) and not isinstance(items, dict):
        # OpenAI and Gemini refuse an array without `items`.
        result["items"] = {}
    return result


def _unwelcome(name: str, value: object) -> bool:
    if name in ("required", "exclusiveMinimum", "exclusiveMaximum"):
        return value is None or isinstance(value, bool)  # drafts 3 and 4
    if name in ("maxLength", "maxItems"):
        return isinstance(value, int) and value >= _LARGE_BOUND
    return name in ("$schema", "$id")  # Mistral's grammar fails on them


def _types(schema: Json) -> list[object]:
    given = schema.get("type", [])
    return given if isinstance(given, list) else [given]


def _plain(schema: object, root: Json, within: tuple[int, ...], budget: Iterator[int]) -> Json:
    """Only what every provider takes: types, descriptions, properties, items and choices, with references written out.

    A reference that leads back, or that comes after `budget` has run out, stands for any object.
    """
    if not isinstance(schema, dict):
        return _ANY_VALUE
    if id(schema) in within or len(within) > _PLAIN_DEPTH or ("$ref" in schema and next(budget, None) is None):
        return {"type": "object"}

    def inner(part: object) -> Json:
        return _plain(part, root, (*within, id(schema)), budget)

    result: Json = {"description": schema["description"]} if isinstance(schema.get("description"), str) else {}
    if "$ref" in schema:
        return inner(referenced(schema["$ref"], root)) | result
    types = [kind for kind in _types(schema) if kind != "null"]
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(choices, list) and choices and all(isinstance(choice, str) for choice in choices):
        return result | {"type": "string", "enum": choices}
    alternatives = schema.get("anyOf") or schema.get("oneOf") or []
    if len(types) > 1:
        alternatives = [schema | {"type": kind} for kind in types]
    elif types or "properties" in schema:
        alternatives = []
    if shapes := [inner(part) for part in alternatives if not (isinstance(part, dict) and _types(part) == ["null"])]:
        return (shapes[0] if len(shapes) == 1 else {"anyOf": shapes}) | result
    properties, required = _gathered(schema, root, set())
    if types == ["array"]:
        return result | {"type": "array", "items": inner(schema.get("items"))}
    if types == ["object"] or (properties and not types):
        result |= {"type": "object", "properties": {name: inner(part) for name, part in properties.items()}}
        present = [name for name in dict.fromkeys(required) if name in properties]
        return result | ({"required": present} if present else {})
    return result | ({"type": types[0]} if types else _ANY_VALUE)
