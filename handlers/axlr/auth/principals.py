"""The principals of a running server, kept current with the principals file."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import asynccontextmanager

from axlr.auth.reloading import reloading
from axlr.config.principals import Principal, read_principals
from axlr.core.principal_ids import end_user_roles
from axlr.core.values import timestamp
from axlr_contract.config import IssuerConfig

logger = logging.getLogger(__name__)

_UNDER_ADMIN = frozenset({"session_client", "approver", "own_approver", "tool_operator"})
_Listing = tuple[dict[str, Principal], dict[str, frozenset[str]]]


class Principals:
    """Nobody is listed until `watching` is entered."""

    def __init__(self, path: str, issuers: Sequence[IssuerConfig] = ()) -> None:
        self._path = path
        self._issuer_roles: dict[str, frozenset[str]] = {
            issuer.id: frozenset(issuer.default_roles).union(*issuer.roles.values()) for issuer in issuers
        }
        self._by_certificate: dict[str, Principal] = {}
        self._roles: dict[str, frozenset[str]] = {}
        self._every_role: dict[str, set[str]] = {}
        self.loaded_at = ""
        self._callbacks: list[Callable[[], None]] = []
        self._catch_up: Callable[[], Awaitable[None]] | None = None

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async with reloading("principals", [self._path], self._load, self._apply) as self._catch_up:
            try:
                yield
            finally:
                self._catch_up = None

    async def find_certificate(self, sha256: str) -> Principal | None:
        """As `of_certificate`, but it also finds one that was listed since the file was last polled."""
        if sha256 not in self._by_certificate and self._catch_up:
            await self._catch_up()
        return self.of_certificate(sha256)

    def of_certificate(self, sha256: str) -> Principal | None:
        return self._by_certificate.get(sha256)

    def roles_of(self, principal_id: str) -> frozenset[str] | None:
        """The roles of all its certificates together, or None if it is not listed.

        A token's roles are known only during its request. So its principal has here what its issuer can give, with the
        roles that `admin` includes in place of `admin` itself.
        """
        if gateway := self.gateway_of(principal_id):
            return end_user_roles(self._roles.get(gateway) or self._issuable(gateway) or frozenset())
        if issuable := self._issuable(principal_id):
            return (issuable - {"admin"}) | _UNDER_ADMIN if "admin" in issuable else issuable
        return self._roles.get(principal_id)

    def may_be_admin(self, principal_id: str) -> bool:
        """Whether it signs in with tokens, which may carry that role."""
        return "admin" in (self._issuable(principal_id) or ()) and not self.gateway_of(principal_id)

    def gateway_of(self, principal_id: str) -> str | None:
        """Whose end user it is. The id alone cannot tell, since a certificate's may have a slash too."""
        return None if principal_id in self._roles else principal_id.rpartition("/")[0] or None

    def party_of(self, principal_id: str) -> str:
        """Who holds the credential behind it."""
        return self.gateway_of(principal_id) or principal_id

    def ever_had(self, principal_id: str, roles: Set[str]) -> bool:
        """Whether an issuer, or any file that this process has loaded, gave it one of them."""
        party = self.party_of(principal_id)
        given = self._issuable(party) or self._every_role.get(party, set())
        had = given if party == principal_id else end_user_roles(given) | self._every_role.get(principal_id, set())
        return not roles.isdisjoint(had)

    def on_reload(self, callback: Callable[[], None]) -> None:
        """`callback` runs on the event loop after each load, before any request sees the new principals."""
        self._callbacks.append(callback)

    def _issuable(self, principal_id: str) -> frozenset[str] | None:
        issuer_id, colon, _ = principal_id.partition(":")
        return self._issuer_roles.get(issuer_id) if colon else None

    def _load(self) -> _Listing:
        by_certificate = read_principals(self._path, self._issuer_roles)
        roles: dict[str, frozenset[str]] = {}
        for principal in by_certificate.values():
            roles[principal.principal_id] = principal.roles.union(roles.get(principal.principal_id, ()))
        return by_certificate, roles

    def _apply(self, listing: _Listing) -> None:
        self._by_certificate, self._roles = listing
        self.loaded_at = timestamp()
        for principal_id, roles in self._roles.items():
            self._every_role.setdefault(principal_id, set()).update(roles)
        for callback in self._callbacks:
            try:
                callback()
            except Exception:
                logger.exception("a step after a reload of the principals failed")
