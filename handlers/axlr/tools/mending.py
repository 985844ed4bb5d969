"""Slips of a model that have only one possible meaning. Nothing here changes a name or a value that is valid."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import msgspec

from axlr.core.pointers import referenced
from axlr.core.values import Json

_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
# Some models keep the namespace that their prompt format puts before every tool.
_NAMESPACE = re.compile(r"^(?:functions|tools|default_api)[.:]")
_MAX_NAME_CHARACTERS = 200
_MAX_ALTERNATIVES = 32


def same_name(given: str, names: Iterable[str]) -> str | None:
    """The one name that differs only in letter case, hyphens and underscores."""
    folded = _folded(given)
    found = [name for name in names if _folded(name) == folded]
    return found[0] if len(found) == 1 else None


def near_names(given: str, names: Collection[str]) -> list[str]:
    given = given[:_MAX_NAME_CHARACTERS].lower()
    ending_so = [name for name in names if name.lower().endswith(f"_{given}")]
    return ending_so[:3] or get_close_matches(given, names, cutoff=0.7)


def known_arguments(given: Json, schema: Json) -> str:
    """What to add to a refusal, if the model has made up the name of an argument. Otherwise nothing."""
    names = schema.get("properties")
    if not isinstance(names, dict) or not 0 < len(names) <= _MAX_ALTERNATIVES or given.keys() <= names.keys():
        return ""
    return "; the tool takes " + ", ".join(name[:_MAX_NAME_CHARACTERS] for name in names)


def mended(arguments: Json, schema: Json) -> Json:
    """For arguments that miss their schema. What is still wrong afterwards is left for the schema to refuse."""
    result: Json = _mended(arguments, schema, schema)
    return result


def _folded(name: str) -> str:
    return re.sub(r"[-_\s]", "", _NAMESPACE.sub("", name[:_MAX_NAME_CHARACTERS])).lower()


def _mended(value: Any, schema: object, root: Json) -> Any:
    shapes = _shapes(schema, root)
    if shapes and not _fitting(value, shapes):
        other = _retyped(value)
        value = other if other is not None and _fitting(other, shapes) else value
    if len(fitting := _fitting(value, shapes)) != 1:
        return value
    [shape] = fitting
    if isinstance(value, dict):
        return _mended_object(value, shape, root)
    if isinstance(value, list) and "prefixItems" not in shape:
        return [_mended(item, shape.get("items"), root) for item in value]
    if isinstance(value, str) and value not in (choices := shape.get("enum", [value])):
        alike = [choice for choice in choices if isinstance(choice, str) and choice.lower() == value.lower()]
        return alike[0] if len(alike) == 1 else value
    return value


def _mended_object(given: Json, shape: Json, root: Json) -> Json:
    properties, required = shape.get("properties", {}), shape.get("required", ())
    closed = shape.get("additionalProperties") is False and "patternProperties" not in shape
    wanted = [name for name in (properties if closed else required) if name not in given]
    may_rename = len(given) <= 2 * len(properties)
    result: Json = {}
    for name, value in given.items():
        if may_rename and name not in properties and (meant := same_name(name, wanted)) and meant not in result:
            name = meant
        if value is None and name not in required:
            shapes = _shapes(properties.get(name), root)
            if (shapes and not _fitting(None, shapes)) or (closed and name not in properties):
                continue
        result[name] = _mended(value, properties.get(name), root)
    return result


def _retyped(value: object) -> object:
    """What a string spells as JSON."""
    if not isinstance(value, str):
        return None
    try:
        return msgspec.json.decode(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return None


def _fitting(value: object, shapes: list[Json]) -> list[Json]:
    own = {"integer", "number"} if isinstance(value, float) and value.is_integer() else _TYPES[type(value)]
    return [shape for shape in shapes if not own.isdisjoint(_types(shape))]


def _types(shape: Json) -> Iterable[str]:
    if "type" in shape:
        return [shape["type"]] if isinstance(shape["type"], str) else shape["type"]
    if "enum" in shape:
        return {name for choice in shape["enum"] for name in _TYPES[type(choice)]}
    return {name for names in _TYPES.values() for name in names}


def _shapes(schema: object, root: Json) -> list[Json]:
    """The alternatives that a schema offers, or none where that cannot be told."""
    shapes, waiting = list[Json](), [schema]
    for _ in range(_MAX_ALTERNATIVES):
        if not waiting:
            return shapes
        if not isinstance(shape := waiting.pop(), dict):
            break
        if "type" in shape or "properties" in shape:
            shapes.append(shape)
        elif "$ref" in shape:
            waiting.append(referenced(shape["$ref"], root))
        elif alternatives := shape.get("anyOf") or shape.get("oneOf"):
            waiting += alternatives
        else:
            shapes.append(shape)
    return []
