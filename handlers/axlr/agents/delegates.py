"""The tool `delegate`, as each agent that has `delegates` is shown it."""

from collections.abc import Iterator, Mapping, Sequence

from axlr.config.faults import quote
from axlr.core.outcome import DELEGATE
from axlr.tools.schemas import compile_schema, object_schema, without_limits
from axlr.tools.types import Tool, handed_over
from axlr_contract.config import AgentConfig

DELEGATE_TOOL = "delegate"


def delegate_tool(names: Sequence[str], agents: Mapping[str, AgentConfig]) -> Tool:
    """Its schema takes only `names`, so the gate refuses any other agent before somebody is asked."""
    known = {name: agents[name].description for name in names if name in agents}
    listed = "\n".join(f"{name}: {about}" if about else name for name, about in known.items())
    agent = {"type": "string", "enum": list(known), "description": listed}
    schema = object_schema({"agent": agent, "prompt": {"type": "string", "pattern": r"\S"}}, {})
    return Tool(
        DELEGATE_TOOL,
        DELEGATE,
        "",
        schema,
        handed_over,
        model_schema=without_limits(schema),
        check=compile_schema(schema),
    )


def delegate_faults(agents: Mapping[str, AgentConfig]) -> Iterator[str]:
    for agent_id, agent in agents.items():
        for index, name in enumerate(agent.delegates):
            if name not in agents:
                key = f"agents.{agent_id}.delegates[{index}]"
                yield f"{key}: there is no agent {quote(name)} (there are {', '.join(agents)})"
