"""An issuer's signing keys, kept current from its discovery document or from a file."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import aiohttp
import jwt

from axlr.auth.reloading import reloading
from axlr.config import Config, ConfigError
from axlr.config.files import read_text
from axlr.config.issuers import discovery_url, endpoint_in
from axlr.config.proxies import proxy_for
from axlr.core.periodic import repeating
from axlr_contract.config import IssuerConfig

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 300
RETRY_SECONDS = 10
"""After a failure, and the least time between two fetches that tokens cause."""
FETCH_SECONDS = 5
MAX_DOCUMENT_BYTES = 1024 * 1024
MAX_KEYS = 100
MIN_RSA_BITS = 2048

_ALGORITHMS: dict[tuple[str, str | None], tuple[str, ...]] = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
}
"""By a key's type and curve. None is symmetric, since whoever can check such a signature can make one."""
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")


@dataclass(frozen=True, slots=True)
class SigningKey:
    key_id: object
    algorithms: tuple[str, ...]
    public_key: Any


SigningKeys = dict[str, SigningKey]
"""By a digest of the issuer's id and the key, which outlasts a fetch."""


class KeySet:
    def __init__(self, issuer: IssuerConfig, config: Config, on_withdrawal: Callable[[], None]) -> None:
        self._issuer, self._config, self._on_withdrawal = issuer, config, on_withdrawal
        self.keys: SigningKeys = {}
        self.loaded = False
        self._fetching: asyncio.Task[None] | None = None
        self._may_ask_at = self._refresh_at = 0.0

    def watching(self) -> AbstractAsyncContextManager[object]:
        """A file must be sound at once. An issuer may be down, and is not waited for."""
        if (file := self._issuer.jwks_file) is None:
            return self._polling()
        return reloading(f"keys of the issuer {self._issuer.id}", [file], lambda: self._read(file), self._apply)

    async def look_again(self) -> None:
        """For a token that no known key has signed. Anyone can send those, so they share a fetch, and few start one."""
        if self._issuer.jwks_file is None:
            if self._fetching is None and time.monotonic() >= self._may_ask_at:
                self._may_ask_at = time.monotonic() + RETRY_SECONDS
                self._start_fetch()
            if self._fetching:
                await asyncio.wait([self._fetching])

    @asynccontextmanager
    async def _polling(self) -> AsyncIterator[None]:
        async def refresh() -> None:
            if time.monotonic() >= self._refresh_at:
                await self._start_fetch()

        self._start_fetch()
        try:
            async with repeating(f"keys of the issuer {self._issuer.id}", refresh, RETRY_SECONDS):
                yield
        finally:
            if fetching := self._fetching:
                fetching.cancel()
                await asyncio.wait([fetching])

    def _start_fetch(self) -> asyncio.Task[None]:
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        issuer = self._issuer.issuer
        try:
            async with asyncio.timeout(FETCH_SECONDS), aiohttp.ClientSession() as http:
                url = endpoint_in(await self._get(http, discovery_url(issuer)), issuer, "jwks_uri")
                self._apply(self._parse(await self._get(http, url)))
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            cause = self._config.redact(str(error)) or f"no answer within {FETCH_SECONDS} s"
            logger.warning("cannot fetch an issuer's keys", extra={"issuer": self._issuer.id, "cause": cause})
        else:
            self._refresh_at = time.monotonic() + REFRESH_SECONDS
        finally:
            self._fetching = None

    async def _get(self, http: aiohttp.ClientSession, url: str) -> Any:
        async with http.get(url, proxy=proxy_for(url, self._config.proxy), allow_redirects=False) as response:
            if response.status != 200:
                raise ValueError(f"{url} answered HTTP {response.status}")
            body = bytearray()
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > MAX_DOCUMENT_BYTES:
                    raise ValueError(f"{url} sent more than {MAX_DOCUMENT_BYTES // 1024} KiB")
        try:
            return json.loads(body)
        except ValueError:
            raise ValueError(f"{url} sent no JSON") from None

    def _read(self, file: str) -> SigningKeys:
        try:
            if keys := self._parse(json.loads(read_text(Path(file), MAX_DOCUMENT_BYTES))):
                return keys
            raise ValueError(f"holds no signing key of the types RSA ({MIN_RSA_BITS} bits or more), EC or Ed25519")
        except json.JSONDecodeError as error:
            raise ConfigError([f"{file}: is not a JSON Web Key Set: {error}"]) from None
        except (ValueError, RecursionError) as error:
            raise ConfigError([f"{file}: {error}"]) from None

    def _parse(self, document: Any) -> SigningKeys:
        """RFC 7517 has a reader skip the keys that it cannot use."""
        entries = document.get("keys") if isinstance(document, dict) else None
        if not isinstance(entries, list) or len(entries) > MAX_KEYS:
            raise ValueError(f'the key set must be {{"keys": [...]}}, with at most {MAX_KEYS} keys')
        keys: SigningKeys = {}
        for entry in entries:
            with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):
                if key := _signing_key(entry):
                    named = [self._issuer.id, *map(entry.get, ("kid", "alg", *_PUBLIC_MEMBERS))]
                    keys[sha256(json.dumps(named).encode()).hexdigest()] = key
        return keys

    def _apply(self, keys: SigningKeys) -> None:
        withdrawn = self.keys.keys() - keys.keys()
        self.keys, self.loaded = keys, True
        if withdrawn:
            self._on_withdrawal()


def _signing_key(entry: Any) -> SigningKey | None:
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig":
        return None
    algorithms = tuple(name for name in _ALGORITHMS[entry["kty"], entry.get("crv")] if entry.get("alg", name) == name)
    if not algorithms:
        return None
    public_key = jwt.PyJWK({name: entry[name] for name in _PUBLIC_MEMBERS if name in entry}).key
    if entry["kty"] == "RSA" and public_key.key_size < MIN_RSA_BITS:
        return None
    return SigningKey(entry.get("kid"), algorithms, public_key)
