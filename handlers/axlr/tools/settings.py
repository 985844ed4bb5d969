"""The tool names and fields that the configuration mentions, checked at start-up against the tools that exist."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from axlr.config import Config
from axlr.providers.schemas import adapted
from axlr.system.paths import with_slashes
from axlr.tools.mcp.names import is_under, name_prefix
from axlr.tools.mending import near_names
from axlr.tools.rules import FieldClause, keyed_clauses, names_of
from axlr.tools.types import Tool
from axlr_contract.config import Permission

ON_REQUEST = frozenset({"web_read", "search_conversations", "conversation_read", "workspace_search"})
"""Built-in tools that are offered only when `tools.allowed` names them."""

# Fields that rules can match although they are not arguments.
_DERIVED_FIELDS = {"local_exec": {"command"}, "web_read": {"host", "address"}}


def allowed_names(config: Config, own: Collection[str]) -> frozenset[str]:
    """`own` are the built-in and host tools."""
    if config.tools.allowed is not None:
        return frozenset(config.tools.allowed)
    return frozenset(own).difference(ON_REQUEST).union(f"mcp__{server}__*" for server in server_names(config))


def server_names(config: Config) -> list[str]:
    engines = {"kmp": config.kmp, "made": config.made}
    return [name for name, engine in engines.items() if engine] + list(config.mcp_servers)


def naming_faults(config: Config, own: Mapping[str, Tool]) -> Iterator[str]:
    known, servers = ON_REQUEST.union(own), server_names(config)
    for index, name in enumerate(config.tools.allowed or ()):
        if fault := _name_fault(name, known, servers):
            yield f"tools.allowed[{index}]: {fault}"
        elif name in ON_REQUEST and name not in own:
            yield f"tools.allowed[{index}]: {name} has nothing to work on in this configuration"
    for index, name in enumerate(config.tools.parallel):
        if fault := _name_fault(name, known, servers):
            yield f"tools.parallel[{index}]: {fault}"
    for name in config.tools.prompt_files:
        if fault := "a description is for one tool" if name.endswith("*") else _name_fault(name, known, servers):
            yield f"tools.prompt_files.{name}: {fault}"
    for name, permission in config.tools.permissions.items():
        if re.fullmatch(r"client__(\*|[A-Za-z0-9_-]+)", name):
            if permission.allow:
                yield f"tools.permissions.{name}.allow: a caller says itself whether its tool needs an approver"
        elif fault := _name_fault(name, known, servers):
            yield f"tools.permissions.{name}: {fault}"
        elif name in own:
            fields = {*own[name].schema.get("properties", ()), *_DERIVED_FIELDS.get(name, ())}
            for kind, entries in (("allow", permission.allow), ("reject", permission.reject)):
                for key, clause in chain(*keyed_clauses(entries, f"tools.permissions.{name}.{kind}")):
                    if clause.field is not None and clause.field not in fields:
                        yield f"{key}.field: {name} has no field {clause.field} (it has {', '.join(sorted(fields))})"
                    elif (name, kind, clause.field) == ("web_read", "allow", "address"):
                        yield f"{key}.field: only a reject can match address; see tools.web_read.allow_networks"
                    elif name.startswith("local_") and clause.field in ("path", "cwd") and _lacks_slashes(clause):
                        yield f"{key}: would never match; rules see a path from the workspace's root, with / and not \\"


def _lacks_slashes(clause: FieldClause) -> bool:
    """Whether it separates names in another way. A pattern that has a slash too may take either."""
    if clause.regex is None:
        return with_slashes(literal := clause.literal or "") != literal
    return "/" not in clause.regex and "/" in with_slashes("".join(re.findall(r"\\(.)", clause.regex)))


def idle_rejects(
    permissions: Mapping[str, Permission], server: str, tools: Sequence[Tool]
) -> Iterator[tuple[str, list[Tool]]]:
    """The rejects that cannot match what an MCP server has listed, each with the tools that it may have been for."""
    for name, permission in permissions.items():
        if not permission.reject or not is_under(name, server):
            continue
        named = [tool for tool in tools if name in names_of(tool.name, tool.identity)]
        if not named:
            if not name.endswith("*"):
                near = near_names(name, [tool.name for tool in tools])[:1]
                meant = [tool for tool in tools if tool.name in near or not _has_own_allow(tool, permissions)]
                yield f"tools.permissions.{name}: the server {server} lists no such tool", meant
            continue
        for key, clause in chain(*keyed_clauses(permission.reject, f"tools.permissions.{name}.reject")):
            if clause.field is not None and not any(_may_have(tool, clause.field) for tool in named):
                yield f"{key}.field: {name} has no field {clause.field}", named


def _has_own_allow(tool: Tool, permissions: Mapping[str, Permission]) -> bool:
    names = (name for name in names_of(tool.name, tool.identity) if not name.endswith("*"))
    return any(permissions[name].allow for name in names if name in permissions)


def _may_have(tool: Tool, field: str) -> bool:
    """A schema that does not speak of properties at all takes any."""
    if tool.unavailable_reason:
        return False
    properties = adapted(tool.schema, plain=False)["properties"]
    return field in properties or not (properties or "properties" in tool.schema)


def _name_fault(name: str, known: Collection[str], servers: Sequence[str]) -> str | None:
    """What an MCP server will list is not known yet, so any name that could be one of its tools passes."""
    if name in known or name in (f"mcp__{server}__*" for server in servers):
        return None
    if "*" in name:
        return f"{name} is not mcp__<server>__* for a configured server, and there is no other wildcard"
    if not name.startswith("mcp__"):
        return f"there is no tool {name} (there are {', '.join(sorted(known))})"
    if not any(name.startswith(name_prefix(server)) for server in servers):
        return f"{name} belongs to no configured MCP server"
    return None
