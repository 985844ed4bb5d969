"""An agent as the configuration defines it, checked at start-up against the tools and models that exist."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from axlr.agents.delegates import DELEGATE_TOOL
from axlr.agents.skills import SKILL_TOOL, Skill
from axlr.config import Config
from axlr.config.agents import permissions_of
from axlr.config.faults import quote
from axlr.config.files import read_text
from axlr.core.caller import Caller
from axlr.core.outcome import DELEGATE
from axlr.core.usage import Budget
from axlr.tools.rules import Rules
from axlr.tools.selection import Selection
from axlr.tools.settings import naming_faults
from axlr_contract.config import AgentConfig, Permission

NO_WORKSPACE = "none"
MAX_INSTRUCTIONS_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class Definition:
    id: str
    description: str
    model: str | None
    instructions: str
    tools: Selection
    rules: Rules
    workspace: str | None
    """As configured: a name, `NO_WORKSPACE`, or None for the top-level one."""
    principals: Collection[str]
    skills: Mapping[str, Skill]
    budget: Budget | None
    max_steps: int

    def is_for(self, caller: Caller) -> bool:
        """A `*` at the end of an entry stands for any rest."""
        who = caller.principal_id
        if "*" in self.principals or caller.has("admin"):
            return True
        return any(who.startswith(entry[:-1]) if entry.endswith("*") else who == entry for entry in self.principals)


def define(
    config: Config,
    agent_id: str,
    agent: AgentConfig,
    offered: Selection,
    skills: Mapping[str, Skill],
    faults: list[str],
) -> Definition:
    """`offered` are the top-level tools that can work for this agent."""
    own_faults = list(_tool_faults(config, agent, offered))
    Rules(agent.tools.permissions or {}, own_faults)
    instructions = agent.instructions or ""
    if agent.instructions_file:
        try:
            instructions = read_text(Path(agent.instructions_file), MAX_INSTRUCTIONS_BYTES)
        except ValueError as error:
            own_faults.append(f"instructions_file: {quote(agent.instructions_file)} {error}")
    faults += (f"agents.{agent_id}.{fault}" for fault in own_faults)

    permissions = permissions_of(config, agent)
    if skills and not (reading := permissions.get(SKILL_TOOL, Permission())).allow:
        permissions[SKILL_TOOL] = reading.model_copy(update={"allow": True})
    names = agent.tools.allowed
    return Definition(
        agent_id,
        agent.description or "",
        agent.model or config.defaults.model,
        instructions.strip(),
        offered
        if names is None
        else offered.narrowed([*names, SKILL_TOOL, *([DELEGATE_TOOL] if agent.delegates else [])]),
        Rules(permissions, []),
        agent.workspace,
        ["*"] if agent.principals is None else agent.principals,
        skills,
        Budget(agent.budget.max_total_tokens, agent.budget.max_cost_usd) if agent.budget else None,
        agent.max_steps or config.runs.max_steps,
    )


def _tool_faults(config: Config, agent: AgentConfig, offered: Selection) -> Iterator[str]:
    own = {"allowed": agent.tools.allowed, "permissions": agent.tools.permissions or {}, "prompt_files": {}}
    alone = config.model_copy(update={"tools": config.tools.model_copy(update=own)})
    misnamed = list(naming_faults(alone, offered.registry.local))
    yield from misnamed
    for index, name in enumerate(agent.tools.allowed or ()):
        key, tool = f"tools.allowed[{index}]:", offered.registry.local.get(name)
        if offered.permits(name) or any(fault.startswith(key) for fault in misnamed):
            continue
        if tool and tool.needs_workspace and agent.workspace == NO_WORKSPACE:
            yield f"{key} {name} needs a workspace, and this agent has none"
        elif name == SKILL_TOOL:
            yield f"{key} {name} comes with `skills`, and this agent has none"
        elif tool and tool.identity == DELEGATE:
            yield f"{key} {name} comes with `delegates`, and this agent has none"
        else:
            yield f"{key} {name} is not among the top-level tools.allowed; add it there too"
