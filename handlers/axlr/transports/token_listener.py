"""What only `token_listen` has: gRPC beside HTTP/1.1, CORS, and the metadata that leads a client to the issuer."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec

from axlr.auth.authenticator import is_own_origin
from axlr.auth.tls import BEARER
from axlr.core.errors import ApiError
from axlr.transports.exchange import HttpExchange, method_not_allowed
from axlr.transports.http_server import HttpConnection
from axlr_contract.config import AuthConfig

METADATA_PATH = "/.well-known/oauth-protected-resource"
"""RFC 9728. The path of the resource follows it."""

_METADATA_PATHS = (METADATA_PATH, f"{METADATA_PATH}/mcp")
_EXPOSED_HEADERS = b"x-request-id, retry-after, www-authenticate, location, x-should-retry, x-axlr-ignored"
_HTTP2_START = b"PRI "
_is_host = re.compile(r"[A-Za-z0-9._:\[\]-]{1,260}").fullmatch


class TokenConnection(HttpConnection):
    """Speaks HTTP/1.1, unless the client opens with HTTP/2's preface: then the connection goes to gRPC.

    The first bytes decide, and not ALPN, because behind a proxy there is no TLS.
    """

    grpc: Callable[[], asyncio.Protocol]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.peer = BEARER
        self._socket_transport = transport
        self._opening: bytes | None = b""

    def data_received(self, data: bytes) -> None:
        if self._opening is not None:
            data = self._opening = self._opening + data
            if _HTTP2_START.startswith(data):
                return
            self._opening = None
            if data.startswith(_HTTP2_START):
                self._hand_over(data)
                return
        super().data_received(data)

    def _hand_over(self, data: bytes) -> None:
        self.connections.discard(self)
        self.app_state = {}
        successor = self.grpc()
        self._socket_transport.set_protocol(successor)
        successor.connection_made(self._socket_transport)
        successor.data_received(data)


class TokenFront:
    """Answers what needs no token, and passes the rest on to `api`."""

    def __init__(self, config: AuthConfig, api: Callable[[HttpExchange], Awaitable[None]]) -> None:
        self._config, self._api = config, api
        self._origins = set(config.origins)
        if config.public_url:  # the console's, behind an ingress that changes `Host`
            public = urlsplit(config.public_url.lower())
            self._origins.add(f"{public.scheme}://{public.netloc}".removesuffix(":443"))

    async def handle(self, exchange: HttpExchange) -> None:
        exchange.challenge = self._challenge
        if b"origin" in exchange.headers:
            self._admit_origin(exchange)
            if exchange.scope["method"] == "OPTIONS":
                await _answer_preflight(exchange)
                return
        if exchange.scope["path"] not in _METADATA_PATHS:
            await self._api(exchange)
        elif exchange.scope["method"] == "GET":
            await exchange.reply(200, msgspec.json.encode(self._metadata(exchange)))
        else:
            raise method_not_allowed(exchange, ["GET"])

    def _admit_origin(self, exchange: HttpExchange) -> None:
        origin = exchange.header("origin") or ""
        exchange.reply_headers.append((b"vary", b"origin"))
        if origin in self._origins:
            exchange.reply_headers += [
                (b"access-control-allow-origin", origin.encode()),
                (b"access-control-expose-headers", _EXPOSED_HEADERS),
            ]
        elif not is_own_origin(origin, exchange.header("host")):
            raise ApiError("forbidden", "the request's Origin is not in auth.origins")

    def _metadata(self, exchange: HttpExchange) -> dict[str, Any]:
        issuers = self._config.issuers
        scopes = list(dict.fromkeys(scope for issuer in issuers for scope in issuer.scopes))
        return {
            "resource": self._public_url(exchange) + exchange.scope["path"].removeprefix(METADATA_PATH),
            "resource_name": "axlr",
            "authorization_servers": [issuer.issuer for issuer in issuers],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
            "axlr_issuers": [
                issuer.model_dump(include={"id", "issuer", "audience", "client_id", "scopes"}) for issuer in issuers
            ],
        }

    def _challenge(self, exchange: HttpExchange) -> bytes:
        """RFC 6750 gives no error code to a request that had no token."""
        url = self._public_url(exchange) + METADATA_PATH + ("/mcp" if exchange.scope["path"] == "/mcp" else "")
        fault = 'error="invalid_token", ' if b"authorization" in exchange.headers else ""
        return f'Bearer {fault}resource_metadata="{url}"'.encode()

    def _public_url(self, exchange: HttpExchange) -> str:
        host = exchange.header("host") or ""
        return (self._config.public_url or f"https://{host if _is_host(host) else 'localhost'}").rstrip("/")


async def _answer_preflight(exchange: HttpExchange) -> None:
    """Any header may be sent, as SDKs and MCP hosts add their own. Cookies may not, and would mean nothing."""
    exchange.reply_headers += [
        (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
        (b"access-control-allow-headers", exchange.headers.get(b"access-control-request-headers", b"authorization")),
        (b"access-control-max-age", b"600"),
    ]
    await exchange.reply(204, None)
