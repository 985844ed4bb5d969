"""One adapter for each server that is compared."""

from tests.bench.servers.agno import Agno, AgnoOnPostgres
from tests.bench.servers.axlr import Axlr, AxlrOnPostgres
from tests.bench.servers.opencode import Opencode

SERVERS = {"axlr": Axlr, "agno-fg": Agno, "opencode": Opencode, "axlr-pg": AxlrOnPostgres, "agno-pg": AgnoOnPostgres}
