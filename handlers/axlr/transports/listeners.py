"""The listeners of one server, from bind to close."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from axlr.auth.authenticator import Authenticator
from axlr.auth.principals import Principals
from axlr.auth.tls import BEARER, TlsContexts
from axlr.core.tasks import Tasks
from axlr.transports.api import Api
from axlr.transports.console_pages import ConsolePages
from axlr.transports.exchange import HttpExchange, application
from axlr.transports.http_server import HttpServer
from axlr.transports.invoker import Invoker
from axlr.transports.probes import answer_probe
from axlr.transports.sockets import Acceptor
from axlr.transports.token_listener import TokenConnection, TokenFront
from axlr.verbs.service import Service

if TYPE_CHECKING:
    from axlr.transports.grpc_server import GrpcServer


class Listeners:
    """Without `http` there is only the probe listener."""

    def __init__(self, service: Service, principals: Principals, *, http: bool = True) -> None:
        config = service.config
        self._service = service
        self._invoker = Invoker(service, Authenticator(principals))
        self._tls = TlsContexts(config)
        self._watching = AsyncExitStack()
        self._wanted = {"probe": config.probe_listen}
        if http:
            self._wanted["api"] = config.api_listen
            if config.grpc_listen:
                self._wanted["grpc"] = config.grpc_listen
            if config.token_listen:
                self._wanted["token"] = config.token_listen
        self._acceptors: dict[str, Acceptor] = {}
        self._tasks = Tasks()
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

    @property
    def token_address(self) -> str | None:
        return self._address("token")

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
        self._tasks.spawn(self._probes.enforce_deadlines())
        if "api" in self._acceptors:
            await self._watching.enter_async_context(self._tls.watching())
            self._api = Api(self._invoker)
            http = self._http_server(self._api.handle)
            if self._acceptors.keys() & {"grpc", "token"}:
                module = await asyncio.to_thread(importlib.import_module, "axlr.transports.grpc_server")
                grpc: GrpcServer = module.GrpcServer(self._invoker)
                self._servers.append(grpc)
                if "token" in self._acceptors:
                    await self._serve_tokens(self._api, grpc)
                if "grpc" in self._acceptors:
                    self._acceptors["grpc"].serve(grpc.connection, partial(self._tls.current, "grpc"))
            self._acceptors["api"].serve(http.connection, partial(self._tls.current, "api"))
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
        parts = [*self._servers, self._probes, self._api]
        self._servers, self._probes, self._api = [], None, None
        await asyncio.gather(*(part.close() for part in parts if part))
        await self._tasks.cancel()
        await self._watching.aclose()

    def _http_server(self, handle: Callable[[HttpExchange], Awaitable[None]]) -> HttpServer:
        http = HttpServer(application(handle))
        self._servers.append(http)
        self._tasks.spawn(http.enforce_deadlines())
        return http

    async def _serve_tokens(self, api: Api, grpc: "GrpcServer") -> None:
        config = self._service.config
        await self._watching.enter_async_context(self._invoker.authenticator.taking_tokens(config))
        pages = ConsolePages(config.auth, api.handle)
        http = self._http_server(TokenFront(config.auth, pages.handle).handle)

        def connection() -> TokenConnection:
            made = http.connection_of(TokenConnection)
            made.grpc = partial(grpc.connection, BEARER)
            return made

        tls = None if config.auth.behind_proxy else partial(self._tls.current, "token")
        self._acceptors["token"].serve(connection, tls)

    def _address(self, name: str) -> str | None:
        return self._acceptors[name].address if name in self._acceptors else None
