"""Who may connect and who they are: the TLS contexts and the principals, reloaded when their files change."""

import asyncio
import hashlib
import logging
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from axlr.config import Config, ConfigError
from axlr.config.principals import Principal, read_principals
from axlr.core.caller import Caller
from axlr.core.errors import ApiError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5

T = TypeVar("T")
Stamp = list[tuple[int, int, int] | None]


def peer_certificate(transport: asyncio.BaseTransport) -> str:
    """The SHA-256 of the client's DER leaf. Empty without TLS."""
    tls = transport.get_extra_info("ssl_object")
    return hashlib.sha256(tls.getpeercert(binary_form=True)).hexdigest() if tls else ""


class Access:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._tls_files = (config.server_cert_file, config.server_key_file, config.client_ca_file)
        watched: list[tuple[str, ...]] = [self._tls_files, (config.principals_file,)]
        self._stamps = {files: _stamp(files) for files in watched}
        self._principals = read_principals(config.principals_file)
        self._streams: dict[asyncio.Timeout, tuple[str, Caller]] = {}
        self.contexts = self._load_contexts()
        """By ALPN protocol. A reload replaces them, so read this for each connection."""

    def identify(self, certificate: str, request_id: str) -> Caller:
        principal = self._principals.get(certificate)
        if principal is None:
            raise ApiError("forbidden", f"the client certificate {certificate} is not in the principals file")
        return Caller(principal.principal_id, principal.roles, request_id)

    async def while_listed(self, certificate: str, caller: Caller, stream: Callable[[], Awaitable[T]]) -> T:
        """Runs `stream`, and ends it if the certificate loses its principal or one of its roles."""
        lease = asyncio.timeout(None)
        try:
            if _still_holds(self._principals.get(certificate), caller):
                async with lease:
                    self._streams[lease] = certificate, caller
                    return await stream()
        except TimeoutError:
            if not lease.expired():
                raise
        finally:
            self._streams.pop(lease, None)
        raise ApiError("forbidden", f"principal {caller.principal_id} was removed or lost a role")

    async def watch(self) -> None:
        path = self._config.principals_file
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if contexts := await self._reload("TLS files", self._tls_files, self._load_contexts):
                self.contexts = contexts
            if (principals := await self._reload("principals", (path,), lambda: read_principals(path))) is not None:
                self._principals = principals
                for lease, (certificate, caller) in list(self._streams.items()):
                    if not _still_holds(principals.get(certificate), caller):
                        del self._streams[lease]
                        lease.reschedule(0)

    async def _reload(self, what: str, files: tuple[str, ...], load: Callable[[], T]) -> T | None:
        stamp = _stamp(files)
        if stamp == self._stamps[files]:
            return None
        try:
            loaded = await asyncio.to_thread(load)
        except (ConfigError, OSError) as error:
            logger.error("reload failed, keeping the old %s", what, extra={"files": files, "cause": str(error)})
            loaded = None
        else:
            logger.info("reloaded the %s", what)
        self._stamps[files] = stamp
        return loaded

    def _load_contexts(self) -> dict[str, ssl.SSLContext]:
        protocols = ("http/1.1", "h2") if self._config.grpc_listen else ("http/1.1",)
        return {protocol: _context(*self._tls_files, protocol) for protocol in protocols}


def _still_holds(principal: Principal | None, caller: Caller) -> bool:
    return (
        principal is not None
        and principal.principal_id == caller.principal_id
        and ("admin" in principal.roles or principal.roles >= caller.roles)
    )


def _context(certificate_file: str, key_file: str, ca_file: str, protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    # A resumed session would skip the check of the certificate's chain and dates.
    context.num_tickets = 0
    # Without a password OpenSSL would ask the terminal for one.
    context.load_cert_chain(certificate_file, key_file, password="")
    context.load_verify_locations(ca_file)
    context.set_alpn_protocols([protocol])
    return context


def _stamp(files: tuple[str, ...]) -> Stamp:
    """Follows links, so that Kubernetes' swap of a secret's folder counts as a change."""
    stamp: Stamp = []
    for file in files:
        try:
            status = Path(file).stat()
        except OSError:
            stamp.append(None)
        else:
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp
