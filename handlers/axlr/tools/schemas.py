"""A tool's arguments, checked against its JSON Schema."""

from collections.abc import Callable
from typing import Any

import jsonschema_rs

from axlr.core.pointers import pointed_to, refuse_to_fetch
from axlr.core.values import MAX_DEPTH, Json

Check = Callable[[Json], str | None]

MAX_EXPANDED_VALUES = 50_000
_MAX_MESSAGE_CHARACTERS = 400
_INDIRECT = ("$dynamicRef", "$recursiveRef")


def compile_schema(schema: Json, patterns: jsonschema_rs.RegexOptions | None = None) -> Check:
    """The check names the first fault of the arguments. A broken schema raises ValueError, and nothing is fetched."""
    try:
        validator = jsonschema_rs.validator_for(
            schema, retriever=refuse_to_fetch, mask="the value", pattern_options=patterns
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(_brief(getattr(error, "message", str(error)))) from None

    def check(arguments: Json) -> str | None:
        try:
            validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return _brief(".".join(["arguments", *map(str, error.instance_path)]) + f": {error.message}")
        except ValueError as error:
            return _brief(f"arguments: {error}")
        return None

    return check


def compile_untrusted_schema(schema: Json) -> Check:
    """For a caller's schema. Its patterns match in linear time, and its references cannot multiply the work."""
    left = MAX_EXPANDED_VALUES
    unvisited: list[tuple[Any, tuple[str, ...]]] = [(schema, ("#",))]
    while unvisited:
        value, followed = unvisited.pop()
        if (left := left - 1) < 0 or len(followed) > MAX_DEPTH:
            raise ValueError(f"once expanded, it passes {MAX_EXPANDED_VALUES} values or {MAX_DEPTH} levels")
        if isinstance(value, list):
            unvisited += [(item, followed) for item in value]
        elif isinstance(value, dict):
            unvisited += [(item, followed) for item in value.values()]
            if any(isinstance(value.get(name), str) for name in _INDIRECT) or (value is not schema and _has_id(value)):
                raise ValueError("a nested $id, $dynamicRef and $recursiveRef are not supported")
            if isinstance(reference := value.get("$ref"), str) and reference not in followed:
                unvisited.append((pointed_to(schema, reference), (*followed, reference)))
    return compile_schema(schema, jsonschema_rs.RegexOptions())


def _has_id(schema: Json) -> bool:
    return isinstance(schema.get("$id"), str)


def object_schema(required: Json, optional: Json) -> Json:
    """An object with these properties and no others."""
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def without_limits(schema: Json) -> Json:
    """An `object_schema` as a model is shown it. llama.cpp drops its whole grammar at a long `maxLength`."""
    helpful = ("type", "enum", "description")
    properties = {name: {key: own[key] for key in own if key in helpful} for name, own in schema["properties"].items()}
    return schema | {"properties": properties}


def _brief(message: str) -> str:
    return message if len(message) <= _MAX_MESSAGE_CHARACTERS else message[:_MAX_MESSAGE_CHARACTERS] + "…"
