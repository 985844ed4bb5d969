"""Checks an output schema, and a value against one, in the worker. A ValueError names the faults."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs
from msgspec import json

from axlr.core.pointers import pointed_to, refuse_to_fetch
from axlr.system.limits import interrupted_after_cpu

MAX_PARTS = 20_000
"""Of a schema with its references written out. A few lines that each refer twice to the next would make billions."""
SHOWN_FAULTS = 5
SHOWN_CHARACTERS = 300
_PATTERN_SECONDS = 0.2
_RUN_LENGTH = 48
_NOT_SCHEMAS = ("const", "enum", "default", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEFINITIONS = ("$defs", "definitions")


def check_schema(encoded: bytes) -> None:
    schema = json.decode(encoded)
    parts = list(islice(_parts(schema, schema, ()), MAX_PARTS + 1))
    if len(parts) > MAX_PARTS:
        raise ValueError(f"with its references written out, it has more than {MAX_PARTS:,} parts")
    _compiled(schema)
    patterns = {part["pattern"] for part in parts if isinstance(part.get("pattern"), str)}
    patterns.update(*(named for part in parts if isinstance(named := part.get("patternProperties"), dict)))
    for pattern in patterns:
        _require_speed(pattern)


def check_value(schema: bytes, value: bytes) -> None:
    errors = islice(_compiled(json.decode(schema)).iter_errors(json.decode(value)), SHOWN_FAULTS)
    if faults := [_fault("output", error) for error in errors]:
        raise ValueError("; ".join(faults))


def _compiled(schema: Any) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=True, retriever=refuse_to_fetch, mask="the value")
    except jsonschema_rs.ValidationError as error:
        raise ValueError(_fault("schema", error)) from None
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)[:SHOWN_CHARACTERS]) from None


def _fault(subject: str, error: jsonschema_rs.ValidationError) -> str:
    return f"{'.'.join([subject, *map(str, error.instance_path)])}: {error.message}"[:SHOWN_CHARACTERS]


def _parts(schema: Any, root: Any, within: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """The schema and all that it holds or points to. A reference is not followed inside itself."""
    if isinstance(schema, list):
        for part in schema:
            yield from _parts(part, root, within)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _REFERENCES and isinstance(value, str) and value not in within:
                yield from _parts(pointed_to(root, value), root, (*within, value))
            elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                yield from _parts(list(value.values()), root, within)
            elif keyword not in (*_NOT_SCHEMAS, *_DEFINITIONS):
                yield from _parts(value, root, within)


def _require_speed(pattern: str) -> None:
    """Tries long runs of the pattern's own characters that fail at their end, on an engine that backtracks."""

    def too_slow() -> NoReturn:
        raise ValueError(f"the pattern {pattern[:SHOWN_CHARACTERS]!r} can take exponential time to match")

    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError):  # it has syntax that only the validator knows
        return
    with interrupted_after_cpu(_PATTERN_SECONDS, too_slow):
        for character in {*pattern, *"aA0 "}:
            compiled.search(character * _RUN_LENGTH + "\n\0")
