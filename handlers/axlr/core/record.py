"""What is stored of a session, apart from its entries, events and calls. Its size does not grow with the session."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from axlr.core.calling import DEFAULT_AGENT
from axlr.core.claim import Claim
from axlr.core.grants import Grant
from axlr.core.lifecycle import Activity, SessionStatus
from axlr.core.repeats import Repeats
from axlr.core.transcript import Entry
from axlr.core.usage import Budget, Usage


class Profile(Struct, frozen=True, omit_defaults=True):
    preferred_name: str | None = None
    about: str | None = None
    response_preferences: str | None = None
    share_recent_sessions: bool = False


When = Literal["next_step", "after_turn"]


class Queued(Struct, frozen=True, array_like=True):
    """A message that the model has yet to be given. Its content is the entry at `position`."""

    message_id: str
    position: int
    when: When
    size: int
    sender: str
    request_id: str
    by_token_admin: bool = False


class ClientTool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    schema: str
    """As JSON."""
    approval: bool = False


class Finding(Struct, frozen=True):
    """The review of an uncertain call, as the model is told of it."""

    tool: str
    arguments: str
    happened: bool
    note: str | None


class Affinity(Struct, frozen=True):
    """Among several nodes, the worker that has started a session's background processes."""

    worker: int
    executor: str
    until: str


class Lineage(Struct, omit_defaults=True):
    """Where a child's task came from."""

    call_id: str
    """The parent's call, whose result it gives."""
    session_ids: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    """Both are of its ancestors, the root first."""
    failure: str | None = None
    """Why its turn ended without an answer."""


class TurnState(Struct, omit_defaults=True):
    """The latest turn, across its waits."""

    prompted_by: str = ""
    request_id: str = ""
    by_token_admin: bool = False
    steps: int = 0
    seconds: float = 0
    """Time spent running; waiting for an approver or in the queue does not count."""
    usage: Usage = Usage()
    restarts: int = 0
    streaming_after: int | None = None
    """While a model step streams: the deltas after this sequence are its own, and are in no message yet."""
    seconds_at_first_delta: float = 0
    """Of that step. Appends do not store `seconds`, so the time since then is told from their own times."""
    unusable_steps: int = 0
    """How many steps in a row gave neither an answer nor a whole call."""
    repeats: Repeats = Repeats()
    has_attachments: bool = False
    output_at: int | None = None
    """The position of the entry that holds the turn's output schema."""
    repairs: int = 0
    """How many answers did not fit that schema."""
    unprompted: bool = False
    """It has begun, and its first message is not in the log yet."""
    awaited: tuple[str, ...] = ()
    """The queued messages for whose sake it has begun, or has gone on after an answer."""
    followed: bool = False
    """A message came during a cancel or a pack. Another turn begins when that has ended."""
    steered_by: tuple[str, ...] = ()
    waiting_since: str | None = None
    children: int = 0
    next_operation_id: str | None = None
    """While it waits for a descendant's call. A decision on that names this operation before it opens."""


class Context(Struct, frozen=True, omit_defaults=True):
    """The frame of what the model sees. `anchor` and `profile` change only with `start`, so the prefix is stable."""

    start: int = 0
    anchor: str | None = None
    profile: Profile | None = None
    model: str | None = None
    tools: str | None = None
    """The model and a digest of the tool names, as the model last knew them."""
    missing: tuple[str, ...] = ()
    """The tool servers that the model knows to be away."""
    shared: tuple[str, ...] | None = None
    """Fingerprints of the digest lines that the model has seen, or None before the first digest."""
    undercount: int = 0
    """By how many tokens the provider's count of the last request exceeded our estimate."""
    reasoning_from: int = 0
    """The provider has refused the reasoning of the entries before this position."""

    def restarted(self, start: int) -> "Context":
        return Context(start, model=self.model, tools=self.tools, reasoning_from=self.reasoning_from)


class Briefing(NamedTuple):
    """Rail items for the model, and its context once it has been given them."""

    items: list[Entry]
    context: Context
    findings: int = 0
    """How many of the untold ones the items tell."""


class SessionRecord(Struct, omit_defaults=True):
    id: str
    owner: str
    model: str
    created_at: str
    updated_at: str
    provider: str = ""
    """The provider that `model` led to when it was chosen. The history goes to no other."""
    agent: str = DEFAULT_AGENT
    instructions: str | None = None
    """The caller's, which follow the agent's."""
    tools: list[str] | None = None
    """The names to which the caller has narrowed the agent's tools."""
    metadata: dict[str, str] = {}
    parent_id: str | None = None
    """The session that delegated to this one. Like `agent` and `metadata`, it never changes."""
    lineage: Lineage | None = None
    has_children: bool = False
    folder_of: str | None = None
    """In a workspace with a folder for each session: the session of the same owner whose folder this one shares."""
    status: SessionStatus = "idle"
    activity: Activity = "resting"
    revision: int = 1
    version: int = 0
    operation_id: str | None = None
    last_sequence: int = 0
    entry_count: int = 0
    message_count: int = 0
    open_calls: list[str] = []
    allow_rules_suspended: list[str] = []
    """Tools with an unreviewed uncertain call, here or where it was forked from. No rule or grant allows them."""
    inherited_calls: dict[str, str] = {}
    """The tool of each call that was running or unreviewed where it was forked from, until its review is heard."""
    untold_findings: list[Finding] = []
    grants: list[Grant] = []
    queued: list[Queued] = []
    queued_count: int = 0
    """How many messages have ever been queued."""
    client_tools: tuple[ClientTool, ...] = ()
    has_terms: bool = False
    """`instructions` and `client_tools` are stored in a row of their own, which a list of sessions does not read."""
    usage: Usage = Usage()
    title: str | None = None
    title_tried: bool = False
    opening: str | None = None
    """The start of the first prompt."""
    pinned: bool = False
    reasoning_effort: str | None = None
    budget: Budget | None = None
    forked_from: str | None = None
    affinity: Affinity | None = None
    claim: Claim = field(default_factory=Claim)
    turn: TurnState = field(default_factory=TurnState)
    context: Context = Context()

    @property
    def in_family(self) -> bool:
        return self.has_children or self.lineage is not None

    @property
    def root_id(self) -> str:
        return self.lineage.session_ids[0] if self.lineage else self.id

    @property
    def due_messages(self) -> list[Queued]:
        """Those that the model gets before its next step."""
        return [each for each in self.queued if each.when == "next_step" or each.message_id in self.turn.awaited]
