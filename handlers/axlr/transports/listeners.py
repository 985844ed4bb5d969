"""The listeners of one server, from bind to close."""

import asyncio
import importlib
from functools import partial
from typing import TYPE_CHECKING

from axlr.transports.access import Access
from axlr.transports.api import Api
from axlr.transports.exchange import application
from axlr.transports.gateway import Gateway
from axlr.transports.http_server import HttpServer
from axlr.transports.probes import answer_probe
from axlr.transports.sockets import Acceptor
from axlr.verbs.service import Service

if TYPE_CHECKING:
    from axlr.transports.grpc_server import GrpcServer


class Listeners:
    """Without `http` there is only the probe listener."""

    def __init__(self, service: Service, *, http: bool = True) -> None:
        config = service.config
        self._service = service
        self._wanted = {"probe": config.probe_listen}
        if http:
            self._wanted["api"] = config.api_listen
            if config.grpc_listen:
                self._wanted["grpc"] = config.grpc_listen
        self._acceptors: dict[str, Acceptor] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._api: Api | None = None
        self._probes: HttpServer | None = None
        self._servers: list[HttpServer | GrpcServer] = []

    @property
    def api_address(self) -> str | None:
        return self._address("api")

    @property
    def probe_address(self) -> str | None:
        return self._address("probe")

    @property
    def grpc_address(self) -> str | None:
        return self._address("grpc")

    async def bind(self) -> None:
        """Clients that connect from now on wait in the backlog until `serve`."""
        try:
            for name, address in self._wanted.items():
                self._acceptors[name] = Acceptor(address)
        except OSError:
            await self.close()
            raise

    async def serve(self) -> None:
        self._probes = HttpServer(application(partial(answer_probe, self._service)))
        self._tasks.append(asyncio.create_task(self._probes.keep_time()))
        if "api" in self._acceptors:
            access = Access(self._service.config)
            gateway = Gateway(self._service, access)
            self._api = Api(gateway)
            http = HttpServer(application(self._api.handle))
            self._servers.append(http)
            self._tasks += [asyncio.create_task(http.keep_time()), asyncio.create_task(access.watch())]
            if "grpc" in self._acceptors:
                module = await asyncio.to_thread(importlib.import_module, "axlr.transports.grpc_server")
                grpc: GrpcServer = module.GrpcServer(gateway)
                self._servers.append(grpc)
                self._acceptors["grpc"].serve(grpc.connection, lambda: access.contexts["h2"])
            self._acceptors["api"].serve(http.connection, lambda: access.contexts["http/1.1"])
        self._acceptors["probe"].serve(self._probes.connection)

    def stop_intake(self) -> None:
        """The probes go on answering, so that an orchestrator sees a server that is alive and not ready."""
        for name, acceptor in self._acceptors.items():
            if name != "probe":
                acceptor.close()
        for server in self._servers:
            server.stop_intake()

    async def drain(self) -> None:
        for server in self._servers:
            await server.drain()

    async def close(self) -> None:
        while self._acceptors:
            self._acceptors.popitem()[1].close()
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        parts = [*self._servers, self._probes, self._api]
        self._servers, self._probes, self._api = [], None, None
        await asyncio.gather(*(part.close() for part in parts if part))
        await asyncio.gather(*tasks, return_exceptions=True)

    def _address(self, name: str) -> str | None:
        return self._acceptors[name].address if name in self._acceptors else None
