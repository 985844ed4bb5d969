"""Checks a document against a JSON Schema, in words that never repeat a value."""

import difflib
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from axlr.config.faults import Faults, KeyPath, quote

Schema = dict[str, Any]

_TYPES = {"object": "a mapping", "array": "a list", "integer": "a whole number", "boolean": "true or false"}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "more than", "maximum": "at most"}


def check_shape(document: Any, schema: Schema, faults: Faults) -> None:
    for error in jsonschema_rs.validator_for(schema).iter_errors(document):
        _report(error, schema, faults)


def _report(error: jsonschema_rs.ValidationError, schema: Schema, faults: Faults) -> None:
    path: KeyPath = tuple(error.instance_path)
    kind = error.kind.name
    details: dict[str, Any] = error.kind.as_dict()
    if kind == "required":
        faults.add((*path, details["property"]), "is required")
    elif kind == "additionalProperties":
        known = _at(schema, error.schema_path[:-1])["properties"]
        for key in details["unexpected"]:
            near = difflib.get_close_matches(key.lower(), known, n=1)
            faults.add((*path, key), "is an unknown key" + (f"; did you mean {near[0]}?" if near else ""))
    elif kind == "propertyNames":
        faults.add((*path, details["error"].instance), f"as a name, {_cause(details['error'])}")
    elif kind == "anyOf":
        _report_branch(error, details["context"], schema, faults)
    else:
        faults.add(path, _cause(error))


def _report_branch(
    error: jsonschema_rs.ValidationError,
    branches: list[list[jsonschema_rs.ValidationError]],
    schema: Schema,
    faults: Faults,
) -> None:
    """Reports the faults of the alternative that was meant: the one whose JSON type and `type` key fit."""
    path: KeyPath = tuple(error.instance_path)
    misfits: list[jsonschema_rs.ValidationError] = []
    for branch in branches:
        wrong = [
            inner
            for inner in branch
            if inner.kind.name == "const" or (inner.kind.name == "type" and tuple(inner.instance_path) == path)
        ]
        if not wrong:
            untagged = [inner for inner in branch if inner.kind.as_dict().get("property") == "type"]
            for inner in untagged or branch:
                _report(inner, schema, faults)
            return
        misfits.append(max(wrong, key=lambda inner: inner.kind.name == "const"))
    wanted = dict.fromkeys(_cause(misfit).removeprefix("must be ") for misfit in misfits)
    faults.add(tuple(misfits[0].instance_path), f"must be {' or '.join(wanted)}")


def _cause(error: jsonschema_rs.ValidationError) -> str:
    kind = error.kind.name
    details: dict[str, Any] = error.kind.as_dict()
    if kind == "type":
        return "must be " + " or ".join(_TYPES.get(name, f"a {name}") for name in details["types"])
    if kind == "const":
        return f"must be {quote(details['expected_value'])}"
    if kind == "enum":
        return f"must be one of {', '.join(details['options'])}"
    if kind == "pattern":
        return f"must match {details['pattern']}"
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {details['limit']}"
    return "must not repeat an entry" if kind == "uniqueItems" else "must not be empty"


def _at(schema: Any, location: list[str | int]) -> Any:
    for key in location:
        schema = schema[key]
    return schema


def marked_paths(value: Any, node: Schema, schema: Schema, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str, str]]:
    """Each string that the schema marks with `x-path`: its key path, its value, and the mark."""
    if "$ref" in node:
        node = _at(schema, node["$ref"].split("/")[1:])
    for branch in node.get("anyOf", ()):
        yield from marked_paths(value, branch, schema, path)
    if isinstance(value, str) and "x-path" in node:
        yield path, value, node["x-path"]
    elif isinstance(value, list) and "items" in node:
        for index, item in enumerate(value):
            yield from marked_paths(item, node["items"], schema, (*path, index))
    elif isinstance(value, dict):
        for key, child in value.items():
            child_node = node.get("properties", {}).get(key, node.get("additionalProperties"))
            if isinstance(child_node, dict):
                yield from marked_paths(child, child_node, schema, (*path, key))
