"""From a connection and a request's headers to a `Caller`, and whether that caller still stands."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

from axlr.auth.principals import Principals
from axlr.auth.tls import Peer
from axlr.config import Config
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.principal_ids import NAME_RULE, end_user_id, end_user_roles, is_usable_name

if TYPE_CHECKING:
    from axlr.auth.tokens import Tokens

T = TypeVar("T")
Header = Callable[[str], str | None]
"""Looks a request's header up by its lower-case name, as Latin-1. It refuses one that was sent twice."""


class Authenticator:
    def __init__(self, principals: Principals) -> None:
        self._principals = principals
        self._tokens: Tokens | None = None
        self._streams: dict[asyncio.Timeout, Caller] = {}
        principals.on_reload(self._end_revoked_streams)

    @asynccontextmanager
    async def taking_tokens(self, config: Config) -> AsyncIterator[None]:
        module = await asyncio.to_thread(importlib.import_module, "axlr.auth.tokens")
        tokens: Tokens = module.Tokens(config, self._end_revoked_streams)
        async with tokens.watching():
            self._tokens = tokens
            yield

    async def authenticate(self, peer: Peer, header: Header, request_id: str) -> Caller:
        """Every transport calls this as soon as a request's headers are in. It waits only for keys or principals."""
        if peer.sends_tokens and self._tokens:
            bearer = await self._tokens.verify(header("authorization"))
            caller = Caller(bearer.principal_id, bearer.roles, request_id, bearer.key_digest, bearer.expires_at)
        else:
            caller = await self._by_certificate(peer.certificate_sha256, header, request_id)
        name = header("x-on-behalf-of")
        return caller if name is None else _end_user(caller, name)

    def confirm(self, caller: Caller) -> None:
        """Refuses a caller who has been removed, has lost a role or whose token has ended since `authenticate`."""
        if not self._stands(caller):
            raise self._refusal(caller)

    async def until_revoked(self, caller: Caller, stream: Callable[[], Awaitable[T]]) -> T:
        """Runs `stream` for a caller who has just been confirmed, and ends it once `confirm` would refuse them."""
        deadline = asyncio.timeout(None if caller.expires_at is None else caller.expires_at - time.time())
        try:
            async with deadline:
                self._streams[deadline] = caller
                return await stream()
        except TimeoutError:
            if deadline.expired():
                raise self._refusal(caller) from None
            raise
        finally:
            self._streams.pop(deadline, None)

    async def _by_certificate(self, certificate: str, header: Header, request_id: str) -> Caller:
        principal = await self._principals.find_certificate(certificate)
        if principal is None:
            raise ApiError("forbidden", f"the client certificate {certificate} is not in the principals file")
        # A browser attaches its client certificate to the requests of any page.
        if (origin := header("origin")) is not None and not is_own_origin(origin, header("host")):
            raise ApiError("forbidden", "the request's Origin is not this server's own")
        return Caller(principal.principal_id, principal.roles, request_id, certificate)

    def _stands(self, caller: Caller) -> bool:
        if caller.expires_at is not None:
            return time.time() < caller.expires_at and self._is_signed(caller)
        principal = self._principals.of_certificate(caller.credential)
        if principal is None or principal.principal_id != (caller.gateway or caller.principal_id):
            return False
        if caller.gateway:
            return "gateway" in principal.roles and principal.roles >= caller.roles
        return "admin" in principal.roles or principal.roles >= caller.roles

    def _is_signed(self, caller: Caller) -> bool:
        return self._tokens is not None and self._tokens.has_key(caller.credential)

    def _refusal(self, caller: Caller) -> ApiError:
        if caller.expires_at is None:
            who = caller.gateway or caller.principal_id
            return ApiError("forbidden", f"principal {who} was removed or lost a role")
        cause = "has expired" if self._is_signed(caller) else "was signed by a key that its issuer has withdrawn"
        return ApiError("unauthenticated", f"the token {cause}")

    def _end_revoked_streams(self) -> None:
        for deadline, caller in list(self._streams.items()):
            if not self._stands(caller) and not deadline.expired():
                del self._streams[deadline]
                deadline.reschedule(0)


def _end_user(gateway: Caller, header: str) -> Caller:
    if "gateway" not in gateway.roles:
        raise ApiError("forbidden", f"principal {gateway.principal_id} lacks the role gateway, for X-On-Behalf-Of")
    # What is not UTF-8 becomes a surrogate, which is not printable.
    name = header.encode("latin-1").decode(errors="surrogateescape")
    if not is_usable_name(name):
        raise ApiError("invalid_id", f"X-On-Behalf-Of {NAME_RULE}, in UTF-8")
    who, roles = end_user_id(gateway.principal_id, name), end_user_roles(gateway.roles)
    return Caller(who, roles, gateway.request_id, gateway.credential, gateway.expires_at, gateway.principal_id)


def repeated_header(name: str) -> ApiError:
    """A proxy may add its own to one that its client sent, and either could be taken for the true one."""
    return ApiError("unauthenticated" if name == "authorization" else "invalid_id", f"the header {name} is sent twice")


def is_own_origin(origin: str, host: str | None) -> bool:
    """gRPC has no Host header, and no page has its listener as an origin."""
    return host is not None and origin.lower().removesuffix(":443") == f"https://{host}".lower().removesuffix(":443")
