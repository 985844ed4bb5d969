"""The API listener's application: connexion routes an admitted request to REST, operations, MCP or an adapter."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from types import ModuleType
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.types import Scope

from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.transports.connexion_stack import ConnexionStack
from axlr.transports.envelope import error_envelope, unknown_verb
from axlr.transports.exchange import HttpExchange, method_not_allowed, not_found
from axlr.transports.invoker import Invoker
from axlr.transports.rest import BodyValidator, ParameterValidator, RestRequest, RestRoute
from axlr_contract.verbs import VERBS

if TYPE_CHECKING:
    from axlr.transports.mcp_server import McpServer


class Api:
    def __init__(self, invoker: Invoker) -> None:
        self._invoker = invoker
        self._mcp: McpServer | None = None
        self._adapters: dict[str, ModuleType] = {}
        self._stack = ConnexionStack(parameters=ParameterValidator, body=BodyValidator)
        self._routes = {
            verb.operation_id: RestRoute.of(verb, self._stack.operations[verb.operation_id])
            for verb in VERBS.values()
            if verb.operation_id in self._stack.operations and not verb.shorthand_for
        }
        self._others: dict[str, Callable[[HttpExchange, Caller], Awaitable[None]]] = {
            "invokeOperation": self._operation,
            "sendMcpMessage": self._mcp_message,
            "getOpenApi": _document,
            "createOpenAiResponse": partial(self._adapt, "openai", "create_response"),
            "listOpenAiModels": partial(self._adapt, "openai", "list_models"),
            "runAgUiAgent": partial(self._adapt, "ag_ui", "run_agent"),
        }

    async def handle(self, exchange: HttpExchange) -> None:
        caller = await self._invoker.authenticator.authenticate(
            exchange.connection.peer, exchange.sole_header, exchange.request_id
        )
        # With "app" in the scope, the router raises its 405 in place of sending it.
        # Decoded, an id that holds %2F would pick another route.
        scope: Scope = {**exchange.scope, "app": self, "path": exchange.scope["raw_path"].decode()}
        try:
            found, scope = await self._stack.route(scope, exchange.receive, exchange.send)
        except HTTPException:
            raise method_not_allowed(exchange, self._stack.methods_at(scope["path"])) from None
        if found is None:
            raise not_found(exchange)
        route = self._routes.get(found)
        if route is None:
            exchange.scope["path_params"] = scope["path_params"]
            await self._others[found](exchange, caller)
            return
        caller.require(route.verb.roles)
        body = b"" if scope["method"] == "GET" else await exchange.read()
        request = scope["rest"] = RestRequest(route, exchange, caller, body)
        await self._stack.validate(scope, exchange.receive, exchange.send)
        await request.answer(self._invoker)

    async def close(self) -> None:
        if self._mcp:
            await self._mcp.close()

    async def _operation(self, exchange: HttpExchange, caller: Caller) -> None:
        name = exchange.scope["path_params"]["verb"]
        try:
            if name not in VERBS:
                raise unknown_verb(name)
            body = await exchange.read()
        except ApiError as error:
            envelope = error_envelope(error, exchange.request_id, name)
        else:
            if VERBS[name].streams:
                exchange.cancel_on_hangup()
            envelope = await self._invoker.answer(VERBS[name], caller, body, key=exchange.header("idempotency-key"))
        exchange.request_id = envelope.request_id
        exchange.note_refusal(envelope.error)
        await exchange.reply(200 if envelope.status == 204 else envelope.status, envelope.encode())

    async def _mcp_message(self, exchange: HttpExchange, caller: Caller) -> None:
        body = await exchange.read()
        if self._mcp is None:
            module = await asyncio.to_thread(importlib.import_module, "axlr.transports.mcp_server")
            self._mcp = self._mcp or module.McpServer(self._invoker)
        await self._mcp.handle(exchange, caller, body)

    async def _adapt(self, adapter: str, handler: str, exchange: HttpExchange, caller: Caller) -> None:
        if adapter not in self._adapters:
            self._adapters[adapter] = await asyncio.to_thread(importlib.import_module, f"axlr.adapters.{adapter}")
        await getattr(self._adapters[adapter], handler)(self._invoker, exchange, caller)


async def _document(exchange: HttpExchange, caller: Caller) -> None:
    await exchange.reply(200, await asyncio.to_thread(files("axlr_contract").joinpath("openapi.json").read_bytes))
