"""One spelling for each URL. Rules judge that spelling, and exactly that spelling is requested."""

import re
import socket
import string
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import IPv6Address
from urllib.parse import quote, unquote, urljoin, urlsplit

from axlr.tools.web.errors import WebError

MAX_URL_LENGTH = 8192
_DEFAULT_PORTS = {"http": 80, "https": 443}
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AUTHORITY = re.compile(r"(?P<userinfo>[^\\]*@)?(?P<host>\[[0-9A-Fa-f:.]+\]|[^\[\]:@\\]+)(?::(?P<port>[0-9]*))?")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


@dataclass(frozen=True, slots=True)
class Url:
    scheme: str
    host: str
    """Lower-case ASCII, or an address in its standard form, without brackets."""
    port: int
    path: str
    query: str
    has_userinfo: bool = False

    def __str__(self) -> str:
        return self._spell(self.host, self.path, self.query)

    def at(self, path: str, query: str = "") -> "Url":
        return replace(self, path=path, query=query)

    def follow(self, reference: str) -> "Url":
        """Where a redirect or link on this page leads."""
        try:
            return parse_url(urljoin(str(self), reference.strip()))
        except ValueError as error:
            raise WebError("invalid_arguments", f"url is not valid: {error}") from None

    def readings(self) -> list[str]:
        """What a lenient server may take this URL to mean, and how a person may have written it in a rule."""
        paths = (self.path, unquote(self.path), _lenient_path(self.path))
        queries = (self.query, unquote(self.query))
        hosts = (self.host, _unicode_host(self.host))
        spellings = (self._spell(host, path, query) for host in hosts for path in paths for query in queries)
        return list(dict.fromkeys(spellings))

    def _spell(self, host: str, path: str, query: str) -> str:
        host = f"[{host}]" if ":" in host else host
        port = "" if self.port == _DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}{path}{'?' if query else ''}{query}"


def parse_url(text: str) -> Url:
    """Whatever two parsers could read differently is refused. The fragment is dropped, as it is never sent."""
    try:
        return _parse(text.strip())
    except ValueError as error:
        raise WebError("invalid_arguments", f"url is not valid: {error}") from None


def _parse(text: str) -> Url:
    if len(text) > MAX_URL_LENGTH:
        raise ValueError(f"it is longer than {MAX_URL_LENGTH} characters")
    if _CONTROL.search(text):
        raise ValueError("it holds a control character")
    parts = urlsplit(text)
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("it must start with http:// or https://")
    if not (authority := _AUTHORITY.fullmatch(parts.netloc)):
        raise ValueError("its host or port is malformed")
    port = int(authority["port"] or _DEFAULT_PORTS[parts.scheme])
    if not 0 < port < 65536:
        raise ValueError("its port is out of range")
    path = _without_dot_segments(_escaped(parts.path))
    if {".", ".."} & set(_lenient_path(path).split("/")):
        raise ValueError("its path hides a dot segment, which servers read in different ways")
    host = _host(authority["host"])
    return Url(parts.scheme, host, port, path, _escaped(parts.query), authority["userinfo"] is not None)


def _host(text: str) -> str:
    if text.startswith("["):
        address = IPv6Address(text[1:-1])
        return str(address.ipv4_mapped or address)
    name = unquote(text, errors="strict")
    labels = (name.lower() if name.isascii() else _ascii_host(name)).rstrip(".").split(".")
    if not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError("its host is malformed")
    name = ".".join(labels)
    if not _NUMBER.fullmatch(labels[-1]):
        return name
    try:
        # Resolvers take 2130706433, 0x7f.1 and 0177.0.0.1 for addresses.
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError("its host is neither a name nor an address") from None


def _ascii_host(name: str) -> str:
    import idna

    return idna.encode(name, uts46=True).decode()


def _unicode_host(host: str) -> str:
    if "xn--" in host:
        import idna

        with suppress(UnicodeError):
            return idna.decode(host)
    return host


def _escaped(text: str) -> str:
    """Escapes in upper case, and none where none is needed (RFC 3986, section 6.2.2)."""
    return _ESCAPE.sub(_normal_escape, quote(text, safe="%/?:@!$&'()*+,;="))


def _normal_escape(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "%25"
    char = chr(int(escape[1], 16))
    return char if char in _UNRESERVED else escape[0].upper()


def _without_dot_segments(path: str) -> str:
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _lenient_path(path: str) -> str:
    """Servers variously decode twice, take a backslash for a slash, drop `;parameters` and merge slashes."""
    decoded = unquote(unquote(path)).replace("\\", "/")
    return re.sub(r"/+", "/", re.sub(r";[^/]*", "", decoded))
