"""What the workloads need from a server."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from tests.bench.client import Client

# Fixed ports are safe: a comparison runs in a network namespace of its own.
PORT, MODEL_PORT = 18100, 18101
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}/v1"


@dataclass
class Turn:
    """Everything that the client saw of one turn. `run`, `cursor` and `approval` are in the server's own terms."""

    session: str | None
    deltas: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    run: object = None
    cursor: object = None
    approval: object = None
    events: list | None = None
    """Where it is a list, our server's events are kept in it."""

    def add_delta(self, text):
        self.deltas.append((time.monotonic(), text))

    @property
    def text(self):
        return "".join(text for _, text in self.deltas)


class Server(ABC):
    health_path: str
    on_postgres = False
    recovery_seconds = 12
    """How long it is given to recover by itself after a restart."""

    def __init__(self, home, work, database_url):
        self.home, self.work, self.database_url = home, work, database_url
        self.http = Client(PORT)
        self.effects_file = work / "effects"

    @classmethod  # noqa: B027
    def install(cls, home):
        """Our own server is already installed."""

    @abstractmethod
    def command(self): ...

    def environment(self):
        return {}

    async def connect(self):  # noqa: B027
        """Called after each start."""

    @abstractmethod
    async def new_session(self): ...

    @abstractmethod
    async def prompt(self, turn, prompt, key=None):
        """Return when the turn ends or pauses. `key` marks a repeat, in whatever way the server takes."""

    @abstractmethod
    async def approve(self, turn, approval):
        """Return when the turn ends."""

    async def resume(self, turn):
        """Read on from `turn.cursor`. Only the fault phases need this and `status`."""
        raise NotImplementedError

    async def status(self, turn):
        raise NotImplementedError
