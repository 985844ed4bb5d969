"""The tools that a session's caller runs itself. The server shows them to the model, and checks their calls."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from msgspec import json, structs

from axlr.core.errors import ApiError
from axlr.core.outcome import Identity
from axlr.core.record import ClientTool
from axlr.core.values import Json
from axlr.tools.gate import Gate
from axlr.tools.schemas import compile_untrusted_schema
from axlr.tools.selection import Selection
from axlr.tools.settings import ON_REQUEST
from axlr.tools.types import Tool, handed_over
from axlr_contract import models as api

MAX_BYTES = 64 * 1024
CACHED_SETS = 128
CACHED_TOOLS = 512

_RESERVED_NAMES = ON_REQUEST | {"delegate", "skill_read"}
_RESERVED_PREFIXES = ("local_", "mcp__", "client__")


def declare(given: Sequence[api.ClientToolDefinition], server_names: Collection[str]) -> tuple[ClientTool, ...]:
    """As a session's record keeps them. Names that differ only in letter case count as the same."""
    tools = tuple(
        ClientTool(each.name, each.description, json.encode(each.schema_).decode(), each.approval) for each in given
    )
    if len(json.encode([[each.name, each.description, each.schema_] for each in given])) > MAX_BYTES:
        raise ApiError("invalid_arguments", f"client_tools: together they may take {MAX_BYTES} bytes as JSON")
    reserved, seen = {name.lower() for name in (*server_names, *_RESERVED_NAMES)}, set()
    for index, tool in enumerate(tools):
        field, name = f"client_tools[{index}]", tool.name.lower()
        if name in reserved or name.startswith(_RESERVED_PREFIXES):
            raise ApiError("invalid_arguments", f"{field}.name: {tool.name} is or could be a server tool's name")
        if name in seen:
            raise ApiError("invalid_arguments", f"{field}.name: {tool.name} is given twice")
        seen.add(name)
        try:
            as_tool(tool)
        except ValueError as error:
            raise ApiError("invalid_arguments", f"{field}.schema: {error}") from None
    return tools


def definition(declared: ClientTool) -> Json:
    return structs.asdict(declared) | {"schema": json.decode(declared.schema)}


def with_client_tools(gate: Gate, declared: tuple[ClientTool, ...]) -> Gate:
    return replace(gate, tools=_selection(gate.tools, declared))


@lru_cache(maxsize=CACHED_SETS)
def _selection(server_tools: Selection, declared: tuple[ClientTool, ...]) -> Selection:
    """The same object for the same tools, so that they are encoded for a model once."""
    return server_tools.plus([as_tool(each) for each in declared])


@lru_cache(maxsize=CACHED_TOOLS)
def as_tool(declared: ClientTool) -> Tool:
    schema: Json = json.decode(declared.schema)
    if schema.get("type", "object") != "object":
        raise ValueError("a tool's arguments are an object, so its type must be object")
    return Tool(
        declared.name,
        Identity("client", declared.name),
        declared.description,
        schema,
        handed_over,
        check=compile_untrusted_schema(schema),
        unasked=not declared.approval,
    )
