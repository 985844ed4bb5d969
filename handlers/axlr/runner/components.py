"""The parts of a server that both the verbs and the runner work with."""

from dataclasses import dataclass, field

from axlr.agents.directory import Agents
from axlr.auth.principals import Principals
from axlr.config import Config
from axlr.context.composer import Composer
from axlr.inspection.inspector import Inspector
from axlr.providers.catalogue import Catalogue
from axlr.runner.starts import Starts
from axlr.runner.telemetry import Telemetry
from axlr.store.transaction import Store
from axlr.workspaces.folders import Folders


@dataclass(frozen=True, slots=True)
class Configured:
    """What a reload replaces, as a whole."""

    config: Config
    catalogue: Catalogue
    agents: Agents


@dataclass(slots=True)
class Components:
    """Ask it for `config`, `catalogue` and `agents` at each use. Whoever keeps one misses the next reload."""

    current: Configured
    store: Store
    composer: Composer
    telemetry: Telemetry
    principals: Principals
    folders: Folders
    inspector: Inspector = field(default_factory=Inspector)
    starts: Starts = field(default_factory=Starts)

    @property
    def config(self) -> Config:
        return self.current.config

    @property
    def catalogue(self) -> Catalogue:
        return self.current.catalogue

    @property
    def agents(self) -> Agents:
        return self.current.agents
