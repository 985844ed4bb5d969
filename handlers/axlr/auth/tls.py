"""The server's side of mutual TLS: who may connect, and what a connection proves about its peer."""

import asyncio
import hashlib
import ssl
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from axlr.auth.reloading import reloading
from axlr.config import Config


@dataclass(frozen=True, slots=True)
class Peer:
    """The other end of a connection. A transport makes one for each connection, and only hands it on."""

    certificate_sha256: str
    """Of the client's DER leaf. Empty without one."""
    sends_tokens: bool = False
    """It came to `token_listen`, where each request proves itself."""

    @classmethod
    def of(cls, transport: asyncio.BaseTransport) -> "Peer":
        tls = transport.get_extra_info("ssl_object")
        certificate = tls.getpeercert(binary_form=True) if tls else None
        return cls(hashlib.sha256(certificate).hexdigest() if certificate else "")


BEARER = Peer("", sends_tokens=True)


class TlsContexts:
    def __init__(self, config: Config) -> None:
        self._files = (config.server_cert_file, config.server_key_file, config.client_ca_file)
        self._protocols = {"api": ["http/1.1"]}
        if config.grpc_listen:
            self._protocols["grpc"] = ["h2"]
        if config.token_listen:
            # The server's order wins. Browsers and curl offer both, and gRPC clients only h2.
            self._protocols["token"] = ["http/1.1", "h2"]
        self._contexts: dict[str, ssl.SSLContext] = {}

    def watching(self) -> AbstractAsyncContextManager[object]:
        return reloading("TLS files", self._files, self._load, self._contexts.update)

    def current(self, listener: str) -> ssl.SSLContext:
        """A reload replaces the contexts, so ask for each connection."""
        return self._contexts[listener]

    def _load(self) -> dict[str, ssl.SSLContext]:
        return {
            listener: _context(*self._files, protocols, mutual=listener != "token")
            for listener, protocols in self._protocols.items()
        }


def _context(
    certificate_file: str, key_file: str, ca_file: str, protocols: list[str], *, mutual: bool
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
    # A resumed session would skip the check of the certificate's chain and dates.
    context.num_tickets = 0
    # Without a password OpenSSL would ask the terminal for one.
    context.load_cert_chain(certificate_file, key_file, password="")
    context.load_verify_locations(ca_file)
    context.set_alpn_protocols(protocols)
    return context
