"""The agents that the configuration describes, and which of them a session or a direct call works under."""

import os
from collections.abc import Sequence
from functools import cache, lru_cache

from msgspec import Struct

from axlr.agents.definitions import NO_WORKSPACE, Definition, define
from axlr.agents.delegates import DELEGATE_TOOL, delegate_faults, delegate_tool
from axlr.agents.instructions import SystemPrompts
from axlr.agents.skills import SKILL_TOOL, load_skills, skill_tool
from axlr.config import Config, ConfigError
from axlr.config.agents import agents_of
from axlr.core.caller import Caller
from axlr.core.calling import DEFAULT_AGENT
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.usage import Budget
from axlr.providers.catalogue import Catalogue, Model
from axlr.tools.client import with_client_tools
from axlr.tools.commands.tool import DEFAULT_TIMEOUT_MS
from axlr.tools.descriptions import render_descriptions
from axlr.tools.files.reading import DEFAULT_PAGE_BYTES
from axlr.tools.gate import Gate
from axlr.tools.registry import Registry
from axlr.tools.rules import Rules
from axlr.tools.selection import Selection
from axlr.tools.settings import allowed_names, naming_faults
from axlr.tools.types import Scope, Tool
from axlr.tools.workspace import Workspace
from axlr.workspaces.directory import Workspaces

REMEMBERED_SELECTIONS = 256

_NOWHERE = Workspace(os.devnull)
"""For an agent with no workspace. It has no tool that needs one, and nothing can be opened below this."""


class Agent(Struct, frozen=True):
    """All that one step of a session needs, as of now."""

    model: Model
    instructions: str
    gate: Gate
    max_steps: int


class Agents:
    def __init__(
        self, config: Config, catalogue: Catalogue, extra_tools: Sequence[Tool] = (), earlier: "Agents | None" = None
    ) -> None:
        """Raises ConfigError, and starts nothing. At `start` it takes the place of `earlier`."""
        faults: list[str] = []
        configured = agents_of(config)
        skills = {
            name: load_skills(config, f"agents.{name}.skills", agent.skills, faults)
            for name, agent in configured.items()
        }
        Rules(config.tools.permissions, faults)
        self.workspaces: Workspaces = (
            earlier.workspaces.for_agents_of(config) if earlier else Workspaces(config, faults)
        )
        faults += delegate_faults(configured)
        implied = [skill_tool(skills)] if any(skills.values()) else []
        if any(agent.delegates for agent in configured.values()):
            implied.append(delegate_tool(list(configured), configured))
        registry = Registry(config, [*extra_tools, *implied], faults, earlier.registry if earlier else None)
        self.registry: Registry = registry
        faults += naming_faults(config, registry.local)
        variables = {
            "confined": registry.commands.confined,
            "default_page_bytes": DEFAULT_PAGE_BYTES,
            "default_timeout_ms": DEFAULT_TIMEOUT_MS,
        }
        describe = cache(
            lambda folder: render_descriptions(config.tools.prompt_files, variables | {"workspace": folder}, faults)
        )
        allowed = allowed_names(config, registry.local) - {SKILL_TOOL, *(tool.name for tool in implied)}
        in_a_workspace = {name for name, tool in registry.local.items() if tool.needs_workspace}
        self._definitions: dict[str, Definition] = {}
        for name, agent in configured.items():
            names = allowed - in_a_workspace if agent.workspace == NO_WORKSPACE else allowed
            descriptions = describe(self.workspaces.common_root(agent.workspace))
            names |= {SKILL_TOOL} if skills[name] else set()
            names |= {DELEGATE_TOOL} if agent.delegates else set()
            variants = [delegate_tool(agent.delegates, configured)] if agent.delegates else []
            offered = Selection(registry, names, descriptions, variants=variants)
            self._definitions[name] = define(config, name, agent, offered, skills[name], faults)
        if faults:
            raise ConfigError(dict.fromkeys(faults))
        self._executor = config.tools.native_executor_id if config.database_url else None
        self._narrowed = lru_cache(maxsize=REMEMBERED_SELECTIONS)(Selection.narrowed)
        self._latest_gates: dict[str, Gate] = {}
        self._prompts = SystemPrompts(config)
        self._catalogue = catalogue

    async def start(self) -> None:
        commands = self.registry.commands
        if any(agent.tools.find(commands.tool.name) for agent in self._definitions.values()):
            commands.start()
        await self.registry.start()

    async def close(self) -> None:
        await self.registry.close()

    def open_to(self, caller: Caller) -> list[Definition]:
        return [agent for agent in self._definitions.values() if agent.is_for(caller)]

    def works_in(self, agent: Definition, folder: str) -> bool:
        """Whether all of its sessions do. `folder` is only compared, and never looked up on the disk."""
        shared = agent.workspace != NO_WORKSPACE and agent.workspace not in self.workspaces.volumes
        return shared and self.workspaces.find(agent.workspace, None).root == folder

    def require(self, agent_id: str, caller: Caller) -> Definition:
        """Every request that makes an agent work begins here."""
        agent = self.definition(agent_id)
        if not agent.is_for(caller):
            raise ApiError("forbidden", f"the agent {agent_id} is not for the principal {caller.principal_id}")
        return agent

    def definition(self, agent_id: str) -> Definition:
        if agent := self._definitions.get(agent_id):
            return agent
        raise ApiError("invalid_agent", f"agent: {agent_id} is not configured; ListAgents shows those that are")

    async def resolve(self, record: SessionRecord) -> Agent:
        agent, gate = self.definition(record.agent), self.gate(record)
        model = await self._catalogue.describe(record.model, record.provider)
        root = None if agent.workspace == NO_WORKSPACE else gate.scope.workspace.root
        return Agent(model, self._prompts.text(model, record, agent, gate.tools, root), gate, agent.max_steps)

    def gate(self, record: SessionRecord | None = None) -> Gate:
        """A session's tools, rules and workspace; or with no record, those of direct calls. It needs no model."""
        agent = self.definition(record.agent if record else DEFAULT_AGENT)
        tools, workspace = agent.tools, self._workspace(agent, record)
        if record and record.tools is not None:
            tools = self._narrowed(tools, tuple(record.tools))
        gate = self._latest_gates.get(agent.id)
        if gate is None or gate.tools is not tools or gate.scope.workspace is not workspace:
            gate = self._latest_gates[agent.id] = Gate(tools, Scope(workspace, agent.rules), self._executor, agent.id)
        return with_client_tools(gate, record.client_tools) if record and record.client_tools else gate

    def budget(self, record: SessionRecord) -> Budget | None:
        """The agent's may have been lowered since the session's was set."""
        most = self.definition(record.agent).budget
        return most.within(record.budget) if most else record.budget

    def _workspace(self, agent: Definition, record: SessionRecord | None) -> Workspace:
        """The one place where an agent's `workspace` becomes a folder."""
        return _NOWHERE if agent.workspace == NO_WORKSPACE else self.workspaces.find(agent.workspace, record)
