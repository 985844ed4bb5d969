"""Whether the principal who asked for some work may still have it done. Nothing else asks this of stored work."""

from axlr.agents.directory import Agents
from axlr.auth.principals import Principals
from axlr.core.caller import Caller
from axlr.core.calling import DEFAULT_AGENT
from axlr.core.errors import ApiError
from axlr.core.work import Work
from axlr_contract.verbs import VERBS


def origin(work: Work) -> tuple[str, str, str]:
    """The principal who asked for it, the agent and the verb."""
    if record := work.record:
        return record.turn.prompted_by or work.owner, record.agent, "StartTurn"
    return work.owner, DEFAULT_AGENT, "CreateToolCall"


def revocation(principals: Principals, agents: Agents, work: Work) -> ApiError | None:
    """It goes by the principal's id, so a new certificate changes nothing. A child needs its ancestors' agents too."""
    principal_id, agent, verb = origin(work)
    above = work.record.lineage.agents if work.record and work.record.lineage else ()
    token_admin = work.record.turn.by_token_admin if work.record else True
    for each in (agent, *above):
        if refusal := refusal_of(principals, agents, principal_id, each, verb, token_admin):
            return refusal
    return None


def refusal_of(
    principals: Principals, agents: Agents, principal_id: str, agent: str, verb_name: str, token_admin: bool
) -> ApiError | None:
    """`token_admin` says that the work may have been asked for by a token with the role `admin`.

    A turn records that. A direct call or a process does not, and has passed the agent's `principals` once, so for those
    it is True. It counts only while the issuer can give the role.
    """
    verb = VERBS[verb_name]
    roles = frozenset({"admin"}) if token_admin and principals.may_be_admin(principal_id) else None
    caller = Caller(principal_id, roles or principals.roles_of(principal_id) or frozenset(), "")
    if not caller.has(*verb.roles):
        role = " or ".join(sorted(verb.roles))
        return ApiError("forbidden", f"Principal {principal_id} is not listed with the role {role} any more.")
    try:
        agents.require(agent, caller)
    except ApiError as refusal:
        return refusal
    return None
