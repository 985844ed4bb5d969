"""Which server to reach, and as whom: from arguments, the environment, a named profile or the `--dev` set-up."""

import json
import os
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import platformdirs

from axlr.client.errors import ClientError
from axlr.config.addresses import is_loopback
from axlr.config.dev_home import dev_home
from axlr.config.files import read_text, write_atomically
from axlr.core.principal_ids import NAME_RULE, is_usable_name
from axlr.system.private import make_folder

DEV_PROFILE = "dev"
MAX_PROFILES_BYTES = 1024 * 1024

File = str | os.PathLike[str]
Token = str | Callable[[], str | Awaitable[str]]
"""A bearer token, or a function that gives the current one before each request."""


@dataclass(frozen=True, slots=True)
class Connection:
    url: str
    """`https://host:port`, with no slash at the end."""
    ca_file: str | None
    """The authority that signed the server's certificate. None trusts the system's."""
    cert_file: str
    """Empty with a token."""
    key_file: str | None
    """None if the key is in `cert_file`."""
    token_file: str | None = None
    """Holds a token, or what `axlrctl login` saved. It is read for each request."""
    on_behalf_of: str | None = None
    """The end user for whom a gateway acts."""

    def given_token(self) -> Token | None:
        return None

    def with_token(self, token: Token) -> "Connection":
        return _WithToken(self.url, self.ca_file, "", None, None, self.on_behalf_of, token)

    def ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=_pem(self.ca_file).decode("ascii", "ignore") or None)
        except ssl.SSLError:
            raise ClientError(f"{self.ca_file} holds no PEM certificate; give the server's ca.crt as the CA") from None
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        if not self.cert_file:
            return context
        _pem(self.cert_file), _pem(self.key_file)  # OpenSSL would not say which of them it cannot read.
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        except ssl.SSLError:
            raise ClientError(
                f"{self.cert_file} and {self.key_file or 'the key in it'} are not a PEM certificate and its "
                "unencrypted key; give the pair that `axlrctl identity add` wrote"
            ) from None
        return context


@dataclass(frozen=True, slots=True)
class _WithToken(Connection):
    """A class of its own, so that the profiles file has no field for a secret."""

    token: Token = field(default="", repr=False)

    def given_token(self) -> Token:
        return self.token


@dataclass(slots=True)
class Profiles:
    """The user's named connections."""

    default: str | None = None
    saved: dict[str, Connection] = field(default_factory=dict)

    @staticmethod
    def file() -> Path:
        return platformdirs.user_config_path("axlr", appauthor=False) / "connections.json"

    @classmethod
    def load(cls) -> Self:
        if not cls.file().exists():
            return cls()
        import msgspec

        try:
            return msgspec.json.decode(read_text(cls.file(), MAX_PROFILES_BYTES), type=cls)
        except (ValueError, msgspec.DecodeError) as error:
            raise ClientError(f"{cls.file()}: {error}; repair or remove it") from None

    def save(self) -> None:
        make_folder(self.file().parent)
        write_atomically(self.file(), json.dumps(asdict(self), indent=2) + "\n")

    def all(self) -> dict[str, Connection]:
        """The saved ones, `dev` for the admin of the `--dev` set-up, and each identity that was added to it."""
        home = dev_home()
        if not home.exists():
            return self.saved
        certificates = {file.stem: file for file in sorted(home.identities_dir.glob("*.crt"))}
        return {
            name: Connection(home.url(), str(home.ca_file), str(file), str(file.with_suffix(".key")))
            for name, file in (certificates | {DEV_PROFILE: home.cert_file}).items()
        } | self.saved

    def named(self, name: str) -> Connection:
        known = self.all()
        if name not in known:
            advice = f"choose from {', '.join(known)}" if known else "make one with `axlrctl connection add`"
            raise ClientError(f"there is no connection profile {name!r}; {advice}")
        return known[name]


def find_connection(
    url: str | None = None,
    *,
    ca_file: File | None = None,
    cert_file: File | None = None,
    key_file: File | None = None,
    token: Token | None = None,
    token_file: File | None = None,
    on_behalf_of: str | None = None,
    profile: str | None = None,
) -> Connection:
    """What is not given comes from the profile; without one, from `AXLR_*`, the default profile or `--dev`.

    A profile that is named here shuts the environment out, so that it never acts as somebody else.
    """
    if profile is None:
        get = os.environ.get
        url, ca_file, profile = url or get("AXLR_URL"), ca_file or get("AXLR_CA_FILE"), get("AXLR_PROFILE") or None
        if not (cert_file or token_file) and token is None:
            cert_file, key_file = get("AXLR_CERT_FILE"), key_file or get("AXLR_KEY_FILE")
            token, token_file = get("AXLR_TOKEN") or None, get("AXLR_TOKEN_FILE")
    if key_file and not cert_file:
        raise ClientError("a key was given without its certificate; give both")
    identities = bool(cert_file) + bool(token_file) + (token is not None)
    if identities > 1:
        raise ClientError("give only one of a certificate, a token and a token file; check the AXLR_* variables too")
    saved = None if url and identities and profile is None else _profile(profile)
    found = find_server(url, ca_file, saved)
    if token is not None:
        found = found.with_token(token)
    elif token_file:
        found = replace(found, token_file=_absolute(token_file))
    elif cert_file:
        found = replace(found, cert_file=_absolute(cert_file), key_file=_absolute(key_file) if key_file else None)
    elif saved:
        if saved.token_file and saved.url != found.url:  # Unlike a certificate, a token can be used by who gets it.
            raise ClientError(f"the profile's token is for {saved.url}; sign in to {found.url} with `axlrctl login`")
        found = replace(saved, url=found.url, ca_file=found.ca_file)
    if found.cert_file and not found.url.startswith("https:"):
        raise _not_an_address(found.url)
    return found if on_behalf_of is None else replace(found, on_behalf_of=end_user_name(on_behalf_of))


def find_server(url: str | None, ca_file: File | None, saved: Connection | None) -> Connection:
    """A connection with no identity yet."""
    if not (url := url or (saved.url if saved else None)):
        raise ClientError("give the server's address, as --url https://HOST:PORT")
    return Connection(_origin(url), _absolute(ca_file) if ca_file else saved.ca_file if saved else None, "", None)


def end_user_name(name: str) -> str:
    """HTTP drops spaces around a header's value, which would make two users one."""
    if not is_usable_name(name):
        raise ClientError(f"the end user's name {NAME_RULE}")
    return name


def _profile(name: str | None) -> Connection:
    profiles = Profiles.load()
    name = profiles.default if name is None else name
    if name is None and DEV_PROFILE not in profiles.all():
        raise ClientError(
            "no server is set up: start one with `axlr-serve --dev`, or give a URL, a CA, a certificate and a key "
            "(`axlrctl connection add` saves them), or sign in with `axlrctl login`"
        )
    return profiles.named(DEV_PROFILE if name is None else name)


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
        protected = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
        if protected and parts.hostname and parts.port != 0 and url.strip().isprintable():
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise _not_an_address(url)


def _not_an_address(url: str) -> ClientError:
    return ClientError(f"{url!r} is not the address of a server; give it as https://HOST:PORT")


def _absolute(file: File) -> str:
    return str(Path(file).expanduser().absolute())


def _pem(file: str | None) -> bytes:
    if file is None:
        return b""
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise ClientError(f"{file} cannot be read: {error.strerror}; check the path and its permissions") from None
    if b"-----BEGIN" not in content:
        raise ClientError(f"{file} is not a PEM file; give one with a -----BEGIN line")
    return content
