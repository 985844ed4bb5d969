"""The rules about the files that a configuration names: they exist, they are usable, and tools cannot reach them."""

import os
import ssl
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import axlr_contract
from axlr.config.checks import Document
from axlr.config.faults import ConfigError, Faults, KeyPath, quote
from axlr.config.principals import read_principals
from axlr.config.state_dir import state_dir_fault

Places = dict[KeyPath, Path]

ENGINE_TLS_FILES = ("ca.crt", "tls.crt", "tls.key")

_PRIVATE_KEYS = {"state_dir", "server_key_file", "principals_file", "model_api_key_file", "tls_dir"}
# Not secret, but whoever can replace one decides who is let in or what the server runs.
_TRUSTED_KEYS = {"server_cert_file", "client_ca_file", "command"}


def usable_places(marked: Iterable[tuple[KeyPath, str, str]], faults: Faults) -> Places:
    places: Places = {}
    for path, text, kind in marked:
        if cause := _fault(Path(text), kind):
            faults.add(path, f"{quote(text)} {cause}")
        else:
            places[path] = Path(text)
    return places


def private_places(places: Places) -> list[tuple[KeyPath, Path]]:
    return [(path, place) for path, place in places.items() if path[-1] in _PRIVATE_KEYS]


def check_contents(places: Places, faults: Faults) -> None:
    if (state_dir := places.get(("state_dir",))) and (cause := state_dir_fault(state_dir)):
        faults.add(("state_dir",), cause)
    if principals := places.get(("principals_file",)):
        try:
            read_principals(principals)
        except ConfigError as error:
            faults.add(("principals_file",), "; ".join(error.faults))
    for path in (("kmp", "tls_dir"), ("made", "tls_dir")):
        if path in places and (missing := [name for name in ENGINE_TLS_FILES if _fault(places[path] / name, "file")]):
            faults.add(path, f"has no readable {', '.join(missing)}")
    _check_tls(places, faults)


def check_workspace(document: Document, places: Places, private: list[tuple[KeyPath, Path]], faults: Faults) -> None:
    """Tools may change anything in the workspace, so nothing that the server trusts may be there."""
    if ("workspace",) not in places:
        return
    workspace = _real(places["workspace",])
    trusted = [(path, place) for path, place in places.items() if path[-1] in _TRUSTED_KEYS]
    for name, server in document.get("mcp_servers", {}).items():
        if server.get("command", "").startswith("/"):
            trusted.append((("mcp_servers", name, "command"), Path(server["command"])))
    for path, place in (*private, *trusted):
        if _passes_through(place, workspace):
            faults.add(path, f"{quote(str(place))} must not lie inside the workspace, where tools can reach it")
    for code in (Path(__file__).parent.parent, Path(axlr_contract.__file__).parent, Path(sys.prefix)):
        if _passes_through(code, workspace) or (code != Path(sys.prefix) and workspace.is_relative_to(_real(code))):
            faults.add(("workspace",), f"must not hold the server's own code, {quote(str(code))}")
    if (state_dir := places.get(("state_dir",))) and workspace.is_relative_to(_real(state_dir)):
        faults.add(("state_dir",), "must not hold the workspace")


def _passes_through(place: Path, workspace: Path) -> bool:
    """A link in the workspace counts, wherever it points now."""
    return any(_real(step).is_relative_to(workspace) for step in (place, *place.parents))


def _real(place: Path) -> Path:
    return Path(os.path.realpath(place))  # Path.resolve raises on a loop of links.


def _fault(place: Path, kind: str) -> str | None:
    if not place.is_absolute():
        return "must be an absolute path"
    if kind == "any":
        return None
    try:
        mode = place.stat().st_mode
    except FileNotFoundError:
        return "does not exist"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if not (stat.S_ISDIR(mode) if kind == "directory" else stat.S_ISREG(mode)):
        return f"is not a {kind}"
    return None if os.access(place, os.R_OK) else "cannot be read: Permission denied"


def _check_tls(places: Places, faults: Faults) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for name in ("client_ca_file", "server_cert_file"):
        if (name,) in places:
            try:
                context.load_verify_locations(places[name,])
            except ssl.SSLError:
                faults.add((name,), "holds no valid PEM certificate")
    cert, key = places.get(("server_cert_file",)), places.get(("server_key_file",))
    if cert and key and ("server_cert_file",) not in faults.causes:
        try:
            context.load_cert_chain(cert, key, password="")  # Without a password, OpenSSL would prompt for one.
        except ssl.SSLError:
            faults.add(("server_key_file",), "is not the unencrypted PEM key of the certificate in server_cert_file")
