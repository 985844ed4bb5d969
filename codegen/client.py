"""Writes the clients' typed methods: one for each verb, and an iterator for each paged list."""

import textwrap
from pathlib import Path
from typing import Any

from codegen.output import PACKAGE, write_python
from codegen.schemas import is_union
from codegen.spec import Json, Spec, load, name_of, snake_case

HEAD = '''"""A typed method for each verb. A client supplies the two methods that they all go through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from enum import Enum
from typing import Any, Literal, cast

from axlr_contract.deferred import models


class Omit(Enum):
    """The default of an argument for which None means null."""

    OMIT = "left out"


def _given(optional: dict[str, Any], **others: Any) -> dict[str, Any]:
    arguments = {name: value for name, value in optional.items() if value is not None}
    return arguments | {name: value for name, value in others.items() if value is not Omit.OMIT}
'''

CLASS = """
class {prefix}Methods(ABC):
    @abstractmethod
    {define} _invoke(self, verb: str, arguments: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _items(self, verb: str, field: str, item: str, arguments: dict[str, Any]) -> {prefix}Iterator[Any]: ...
"""

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "object": "dict[str, Any]"}


def generate(root: Path) -> None:
    spec = load()
    source = HEAD
    for prefix, define, wait in (("", "def", ""), ("Async", "async def", "await ")):
        source += CLASS.format(prefix=prefix, define=define)
        for name in spec.verbs:
            source += textwrap.indent(_method(spec, name, define, wait) + _iterator(spec, name, prefix), "    ")
    write_python(root / PACKAGE / "methods.py", source)


def _method(spec: Spec, name: str, define: str, wait: str) -> str:
    verb, fields = spec.verbs[name], _fields(spec, name)
    if "idempotency" in verb:
        fields["idempotency_key"] = {"type": "string"}
    result = f"models.{name_of(verb['result'])}" if "result" in verb else "None"
    parameters, arguments = _signature(spec, name, fields)
    return f'''
{define} {snake_case(name)}({parameters}) -> {result}:
    """{verb["description"]}"""
    return cast({result!r}, {wait}self._invoke({name!r}, {arguments}))
'''


def _iterator(spec: Spec, name: str, prefix: str) -> str:
    fields = _fields(spec, name)
    if fields.pop("cursor", None) is None:
        return ""
    page = _fields(spec, name_of(spec.verbs[name]["result"]))
    ((field, item),) = [(key, _type(each["items"])) for key, each in page.items() if each.get("type") == "array"]
    parameters, arguments = _signature(spec, name, fields)
    return f'''
def iter_{snake_case(name).removeprefix("list_")}({parameters}) -> {prefix}Iterator[{item}]:
    """Every item of `{snake_case(name)}`, fetched `limit` at a time as they are needed."""
    return self._items({name!r}, {field!r}, {item.removeprefix("models.")!r}, {arguments})
'''


def _fields(spec: Spec, name: str) -> Json:
    records = [each for each in spec.parity["$defs"] if "properties" in spec.shape(each)]
    return dict(spec.shape(name, records).get("properties", {}))


def _signature(spec: Spec, name: str, fields: Json) -> tuple[str, str]:
    """Path parameters may be given by position, and so may a verb's only required argument, unless it names others."""
    required = [field for field in fields if field in spec.shape(name).get("required", ())]
    path = spec.routes[spec.verbs[name]["operationId"]].path
    leading = required if len(required) == 1 else [field for field in required if f"{{{field}}}" in path]
    leading = spec.verbs[name].get("positional", leading)
    parameters, optional, others = {}, [], []
    for field, schema in fields.items():
        kind = _type(schema)
        if field in required:
            parameters[field] = f"{field}: {kind}"
        elif kind.endswith("| None"):
            parameters[field] = f"{field}: {kind.removesuffix('None')}Omit | None = Omit.OMIT"
        else:
            parameters[field] = f"{field}: {kind} | None = None"
            optional.append(f"{field!r}: {field}")
            continue
        others.append(f"{field}={field}")
    ordered = ["self", *(parameters.pop(field) for field in leading)]
    ordered += ["*", *parameters.values()] if parameters else []
    return ", ".join(ordered), f"_given({{{', '.join(optional)}}}, {', '.join(others)})"


def _type(schema: Any) -> str:
    match schema:
        case {"$ref": _}:
            return f"models.{name_of(schema)}"
        case {"enum": values}:
            return f"Literal{values}"
        case {"const": value}:
            return f"Literal[{value!r}]"
        case {"anyOf": choices} | {"oneOf": choices} if is_union(choices):
            # `_signature` looks for None at the end.
            return " | ".join(sorted(dict.fromkeys(map(_type, choices)), key=lambda kind: kind == "None"))
        case {"type": list(kinds)}:
            return _type({"anyOf": [schema | {"type": kind} for kind in kinds]})
        case {"type": "array", "items": items} if "prefixItems" not in schema:
            return f"list[{_type(items)}]"
        case {"type": "array"}:
            return "list[Any]"
        case {"type": "null"}:
            return "None"
        case {"type": str(kind)} if kind in SCALARS:
            return SCALARS[kind]
    return "Any"
