"""Signing in by the device flow (RFC 8628), and the file that keeps the result fresh."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import msgspec
from msgspec import Struct

from axlr.client import diagnosis
from axlr.client.connection import Connection
from axlr.client.errors import ClientError, UnreachableError
from axlr.config.files import read_text, staged
from axlr.config.issuers import discovery_url, endpoint_in, is_local, is_protected
from axlr.system.private import locked_folder

T = TypeVar("T")

ISSUER_SECONDS = 30
RENEW_BEFORE_SECONDS = 30
SLOW_DOWN_SECONDS = 5
MAX_FILE_BYTES = 128 * 1024


class Offer(Struct):
    """An issuer, as a server's metadata describes it."""

    id: str
    issuer: str
    audience: str | list[str]
    client_id: str | None = None
    scopes: list[str] = []

    @property
    def wanted_audience(self) -> str:
        return self.audience if isinstance(self.audience, str) else self.audience[0]


class _Metadata(Struct):
    axlr_issuers: list[Offer]


class _DeviceGrant(Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float
    verification_uri_complete: str | None = None
    interval: float = 5


class _Issued(Struct):
    access_token: str
    refresh_token: str | None = None
    expires_in: float | None = None


class _IssuerRefusalError(ClientError):
    def __init__(self, code: str, description: object) -> None:
        super().__init__(f"the issuer answered {code}" + (f": {description}" if description else ""))
        self.code = code


class Login(Struct):
    token_endpoint: str
    form: dict[str, str]
    """What every request for a token repeats."""
    access_token: str = ""
    refresh_token: str | None = None
    renew_at: float | None = None

    def request_tokens(self, **grant: str) -> None:
        issued = _ask_issuer(self.token_endpoint, _Issued, self.form | grant)
        self.access_token, self.refresh_token = issued.access_token, issued.refresh_token or self.refresh_token
        life = issued.expires_in
        self.renew_at = None if life is None else time.time() + max(life - RENEW_BEFORE_SECONDS, life / 2)

    def needs_renewal(self, refused: str | None) -> bool:
        is_old = self.renew_at is not None and self.renew_at <= time.time()
        return self.refresh_token is not None and (is_old or self.access_token == refused)

    def save(self, file: Path) -> None:
        with staged(file, overwrite=True) as private:
            private.write(msgspec.json.encode(self))


def offers_of(server: Connection) -> list[Offer]:
    advice = "give the address of the server's token_listen"
    try:
        url = f"{server.url}/.well-known/oauth-protected-resource"
        response = httpx2.get(url, verify=server.ssl_context(), trust_env=False, timeout=ISSUER_SECONDS)
        return msgspec.json.decode(response.content, type=_Metadata).axlr_issuers
    except diagnosis.NETWORK_ERRORS as error:
        cause = diagnosis.lasting_fault(server, error) or f"{diagnosis.unreachable(server, error)}; {advice}"
        raise ClientError(cause) from error
    except msgspec.DecodeError:
        raise ClientError(f"{server.url} names no issuer; {advice}") from None


def sign_in(offer: Offer, client_id: str, show: Callable[[str, str], None]) -> Login:
    """`show` gets the page to open and the code to confirm there. Returns once the user has done so."""
    if not is_protected(offer.issuer):
        raise ClientError(f"the issuer {offer.issuer} is not an https:// URL, so it cannot sign you in")
    discovered = _ask_issuer(discovery_url(offer.issuer), dict[str, Any])
    try:
        start = endpoint_in(discovered, offer.issuer, "device_authorization_endpoint")
        login = Login(endpoint_in(discovered, offer.issuer, "token_endpoint"), {"client_id": client_id})
    except ValueError as error:
        raise ClientError(f"the issuer {offer.issuer} cannot sign you in: {error}") from None
    audience = offer.wanted_audience
    if ":" in audience:  # RFC 8707's `resource` must be a URI. Auth0 reads `audience` in its place.
        login.form["resource"] = audience
    offline = ["offline_access"] * ("offline_access" in discovered.get("scopes_supported", ["offline_access"]))
    scope = " ".join(dict.fromkeys(["openid", *offline, *offer.scopes]))
    grant = _ask_issuer(start, _DeviceGrant, login.form | {"scope": scope, "audience": audience})
    show(grant.verification_uri_complete or grant.verification_uri, grant.user_code)
    deadline, pause = time.monotonic() + grant.expires_in, max(grant.interval, 0.1)
    while time.monotonic() < deadline:
        time.sleep(pause)
        try:
            kind = "urn:ietf:params:oauth:grant-type:device_code"
            login.request_tokens(grant_type=kind, device_code=grant.device_code)
            return login
        except UnreachableError:
            pause += SLOW_DOWN_SECONDS
        except _IssuerRefusalError as refusal:
            if refusal.code == "slow_down":
                pause += SLOW_DOWN_SECONDS
            elif refusal.code != "authorization_pending":
                raise
    raise ClientError("the code has expired; run `axlrctl login` again")


def token_in_file(file: str, refused: str | None) -> str:
    """The file holds a bare token, which something else keeps fresh, or a `Login`, which is renewed here."""
    held = _read(file)
    if isinstance(held, Login) and held.needs_renewal(refused):
        # An issuer that rotates refresh tokens takes a second use of one for theft, and ends the sign-in.
        with locked_folder(Path(file).parent):
            held = _read(file)
            if isinstance(held, Login) and held.needs_renewal(refused):
                _renew(held, Path(file), urgent=refused is not None)
    return held if isinstance(held, str) else held.access_token


def _renew(login: Login, file: Path, *, urgent: bool) -> None:
    """Until the server refuses the old token, a failure can wait."""
    try:
        login.request_tokens(grant_type="refresh_token", refresh_token=login.refresh_token or "")
    except ClientError as error:
        if urgent and isinstance(error, _IssuerRefusalError):
            raise ClientError(f"your sign-in has ended ({error}); run `axlrctl login`") from None
        if urgent:
            raise
        login.renew_at = None
    login.save(file)


def _read(file: str) -> str | Login:
    try:
        text = read_text(Path(file), MAX_FILE_BYTES).strip()
        return msgspec.json.decode(text, type=Login) if text.startswith("{") else text
    except (ValueError, msgspec.DecodeError) as error:
        raise ClientError(f"the token file {file}: {error}; check the path, or run `axlrctl login`") from None


def _ask_issuer(url: str, kind: type[T], form: dict[str, str] | None = None) -> T:
    """Unlike the server, an issuer is reached as a browser reaches it: through the environment's proxy."""
    try:
        method = "POST" if form else "GET"
        response = httpx2.request(method, url, data=form, timeout=ISSUER_SECONDS, trust_env=not is_local(url))
        match document := msgspec.json.decode(response.content):
            case {"error": str(code)}:
                raise _IssuerRefusalError(code, document.get("error_description"))
        return msgspec.convert(document, kind, strict=False)
    except diagnosis.NETWORK_ERRORS as error:
        raise UnreachableError(f"cannot reach the issuer at {url} ({error or type(error).__name__})") from error
    except msgspec.DecodeError:
        raise UnreachableError(f"{url} answered HTTP {response.status_code}, but not as an issuer does") from None
