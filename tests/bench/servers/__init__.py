"""One adapter for each server that is compared."""

from tests.bench.servers.agno import Agno, AgnoOnPostgres
from tests.bench.servers.axlr import Axlr, AxlrBaseline, AxlrEmbedded, AxlrOnPostgres, AxlrStreamed
from tests.bench.servers.goose import Goose
from tests.bench.servers.opencode import Opencode
from tests.bench.servers.pi import Pi, PiWithShell

SERVERS = {
    "axlr": Axlr,
    "axlr-streamed": AxlrStreamed,
    "axlr-embedded": AxlrEmbedded,
    "axlr-baseline": AxlrBaseline,
    "axlr-pg": AxlrOnPostgres,
    "pi": Pi,
    "pi-shell": PiWithShell,
    "goose": Goose,
    "agno-fg": Agno,
    "agno-pg": AgnoOnPostgres,
    "opencode": Opencode,
}
