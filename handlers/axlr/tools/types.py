"""A tool, as the gate and the executor see it, whatever is behind it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal

from axlr.core.call import Basis, Overlap
from axlr.core.calling import DEFAULT_AGENT, CallContext, LiveEvent
from axlr.core.outcome import Identity, Outcome
from axlr.core.values import Json
from axlr.tools.files.seen import Sight
from axlr.tools.previews import Preview
from axlr.tools.rules import Fields, Rules
from axlr.tools.schemas import Check
from axlr.tools.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Scope:
    """Where a call acts, and under which rules."""

    workspace: Workspace
    rules: Rules

    def __post_init__(self) -> None:
        if self.rules.match_files:
            object.__setattr__(self, "rules", self.rules.within(self.workspace.root))

    def may_show(self, name: object) -> bool:
        """Whether anything of this file's text may come out other than by a read."""
        return self.rules.judge("local_read", {"path": name}) != "reject"


@dataclass(frozen=True, slots=True)
class Step:
    """A model's step, while its calls pass the gate in order. Each call adds what it is expected to do."""

    seen: list[Sight]
    drafts: dict[str, str] = field(default_factory=dict)
    """By resolved name, the text that the earlier calls will leave in a file."""


@dataclass(frozen=True, slots=True)
class Invocation:
    """One run of a call. The arguments have passed the tool's schema."""

    scope: Scope
    arguments: Json
    owner: str
    session_id: str | None
    by_policy: bool
    """A rule allowed it, and no person looked."""
    audit: Callable[[str, str], None]
    """Takes an action and a detail for the audit log, stored with the result. The model sees neither."""
    call_id: str = ""
    agent: str = DEFAULT_AGENT
    emit: Callable[[LiveEvent], None] = lambda event: None
    """Tells the session's stream of output or progress. Call it on the event loop; it never waits or raises."""
    basis: Basis | None = None
    """What a person's approval is bound to. The tool checks it once more, on what it has opened."""
    turn_is_over: Callable[[], bool] = lambda: False
    """Whether the turn has used up its time, which tells a cancelled tool why."""

    @property
    def context(self) -> CallContext:
        return CallContext(self.call_id, self.session_id, self.owner, self.agent)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    identity: Identity
    description: str
    schema: Json
    run: Callable[[Invocation], Awaitable[Outcome]]
    """Keeps its own time limit and reports failure as an outcome. When cancelled, it stops what it started, and if it
    cannot be sure of that, it returns `uncertain`.
    """
    read_only: bool = False
    """Only a built-in read: it is not fenced, and may run again after a crash."""
    reads_if: Callable[[Json], bool] = lambda arguments: False
    """The same for some of its calls."""
    unavailable_reason: str | None = None
    slot: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Held from before the fence until the end. It may raise `ToolUnavailableError`: nothing has started then."""
    rule_fields: Callable[[Workspace, Json], Fields] | None = None
    """The arguments as rules judge them, such as a path resolved or a URL normalised."""
    preview: Callable[[Scope, Json, Step | None], Awaitable[Preview]] | None = None
    normalise: Callable[[Scope, Json, Step | None], Awaitable[Json]] | None = None
    """Gives the canonical form of arguments that nothing has checked yet. A `ToolError` ends the call unrun."""
    model_schema: Json | None = None
    """The part of `schema` that helps a model, if that is not all of it."""
    always_asks: frozenset[str] = frozenset()
    """The agents for which no allow counts, because a reject that was meant for it cannot match."""
    needs_workspace: bool = False
    server_instructions: str = ""
    """What its MCP server says about using its tools."""
    parallel: bool = False
    """`tools.parallel` names it."""
    allowed_with: str | None = None
    """It also runs unasked if this tool has any allow, and then keeps to what that tool is allowed."""
    check: Check | None = None
    """For a tool that is not in the registry, its compiled schema."""
    unasked: bool = False
    """It needs no approver, unless the rules have an allow for it that does not match. A reject stops it."""
    destination: str | None = field(default=None, repr=False)
    """For an MCP server's, what tells that server from another of the same name. A new credential changes nothing."""

    def only_reads(self, arguments: Json) -> bool:
        return self.read_only or self.reads_if(arguments)

    @property
    def overlap(self) -> Overlap | None:
        return "read" if self.read_only else "parallel" if self.parallel else None

    @property
    def origin(self) -> Literal["local", "mcp"]:
        return "mcp" if self.identity.kind == "plugin" else "local"


class ToolUnavailableError(Exception):
    """The tool cannot take a call now. The message says why."""


@dataclass(frozen=True, slots=True)
class Dependency:
    """Something outside the process. The service is ready only while every `required` one is."""

    name: str
    ready: bool
    required: bool
    detail: str | None = None


async def handed_over(invocation: Invocation) -> Outcome:
    """The `run` of a tool whose calls go to the caller or to a child."""
    raise AssertionError("the call is handed over, and never begins here")
