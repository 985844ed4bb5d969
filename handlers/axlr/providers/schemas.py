"""A tool's JSON Schema, loosened to what providers take. Arguments are still checked against the original."""

from axlr.core.values import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
# OpenAI and Anthropic refuse these at the top of a schema; Gemini refuses $schema.
_REFUSED_AT_THE_TOP = frozenset({*_COMBINATORS, "not", "enum", "const", "$ref", "$schema"})


def adapted(schema: Json) -> Json:
    """An object with `properties` at the top. What the top referred to or combined lends it its properties."""
    properties, required = _gathered(schema, schema, set())
    result = {name: value for name, value in schema.items() if name not in _REFUSED_AT_THE_TOP}
    result |= {"type": "object", "properties": properties}
    if required:
        result["required"] = list(dict.fromkeys(required))
    return result


def _gathered(schema: object, root: Json, seen: set[int]) -> tuple[Json, list[str]]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return {}, []
    seen.add(id(schema))
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    parts = [(name, part) for name in _COMBINATORS for part in schema.get(name, ())]
    for keyword, part in [("$ref", _target(schema.get("$ref", ""), root)), *parts]:
        more, needed = _gathered(part, root, seen)
        alternative = keyword in ("anyOf", "oneOf")
        for name, shape in more.items():
            if properties.setdefault(name, shape) != shape and alternative:
                properties[name] = {"anyOf": [properties[name], shape]}
        if not alternative:
            required += needed
    return properties, required


def _target(reference: str, root: Json) -> object:
    found: object = root if reference.startswith("#/") else None
    for name in reference.split("/")[1:]:
        found = found.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found
