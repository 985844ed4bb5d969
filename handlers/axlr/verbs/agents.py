"""Listing agents, and making a session of one on the caller's terms."""

from axlr.agents.narrowing import narrowed_budget, narrowed_tools
from axlr.core import settings
from axlr.core.calling import DEFAULT_AGENT
from axlr.core.errors import ApiError
from axlr.core.session import Session
from axlr.core.usage import Budget
from axlr.verbs.command import Command
from axlr_contract import models as api

Terms = api.CreateSession | api.Prompt


async def list_agents(command: Command, request: api.ListAgents) -> api.AgentList:
    agents = command.service.agents
    found = agents.open_to(command.caller)
    if request.workspace is not None:
        found = [agent for agent in found if agents.works_in(agent, request.workspace)]
    return api.AgentList.model_validate({"agents": found})


async def new_session(command: Command, terms: Terms) -> Session:
    service = command.service
    agent = service.agents.require(terms.agent or DEFAULT_AGENT, command.caller)
    if (model := terms.model or agent.model) is None:
        raise ApiError("invalid_model", "model: none was given, the agent has none, and there is no defaults.model")
    session = Session.create(command.caller.principal_id, model, service.catalogue.resolve(model).provider_id)
    settings.assign_agent(session, agent.id, agent.budget, terms.metadata or {})
    await apply_terms(command, session, terms)
    return session


async def apply_terms(command: Command, session: Session, terms: Terms) -> None:
    """What `terms` leave out stays as it is."""
    agents, record = command.service.agents, session.record
    agents.require(record.agent, command.caller)
    if terms.agent not in (None, record.agent):
        raise ApiError("invalid_agent", f"agent: this session's is {record.agent} for good; start another session")
    if terms.metadata not in (None, record.metadata):
        raise ApiError("invalid_arguments", "metadata: it is set when a session is made, and does not change")
    if terms.instructions is not None:
        settings.set_terms(session, instructions=terms.instructions.strip() or None)
    if terms.tools is not None and sorted(set(terms.tools)) != record.tools:
        settings.set_terms(session, tools=await narrowed_tools(agents.gate(record).tools, terms.tools))
    if terms.budget is not None:
        settings.set_terms(session, budget=allowed_budget(command, session, terms.budget))


def allowed_budget(command: Command, session: Session, asked: api.Budget | None) -> Budget | None:
    agent = command.service.agents.require(session.record.agent, command.caller)
    return narrowed_budget(agent, Budget(asked.max_total_tokens, asked.max_cost_usd) if asked else None)
