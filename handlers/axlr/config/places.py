"""The rules about the files that a configuration names: they exist, they are usable, and tools cannot reach them."""

import os
import ssl
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from axlr.config.checks import Document, entries
from axlr.config.children import check_children
from axlr.config.faults import ConfigError, Faults, KeyPath, quote, spell
from axlr.config.principals import read_principals
from axlr.config.reach import Reach, check_server
from axlr.config.routes import within
from axlr.config.state_dir import state_dir_fault
from axlr.config.workspaces import check_workspaces, is_root

Places = dict[KeyPath, Path]

ENGINE_TLS_FILES = ("ca.crt", "tls.crt", "tls.key")

_PRIVATE_KEYS = {"state_dir", "server_key_file", "principals_file", "model_api_key_file", "tls_dir"}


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


def check_contents(document: Document, places: Places, faults: Faults) -> None:
    if (state_dir := places.get(("state_dir",))) and (cause := state_dir_fault(state_dir)):
        faults.add(("state_dir",), cause)
    if principals := places.get(("principals_file",)):
        try:
            issuers = entries(document.get("auth", {}), "issuers")
            read_principals(principals, [issuer["id"] for _, issuer in issuers if "id" in issuer])
        except ConfigError as error:
            faults.add(("principals_file",), "; ".join(error.faults))
    for path in (("kmp", "tls_dir"), ("made", "tls_dir")):
        if path in places and (missing := [name for name in ENGINE_TLS_FILES if _fault(places[path] / name, "file")]):
            faults.add(path, f"has no readable {', '.join(missing)}")
    _check_tls(places, faults)


def check_reach(document: Document, places: Places, private: list[tuple[KeyPath, Path]], faults: Faults) -> Reach:
    """Every path in the configuration is trusted, unless it is one that tools are given. Tools must reach none."""
    check_workspaces(document, places, private, faults)
    given = {path: place for path, place in places.items() if _is_given_to_tools(path)}
    writable = [path for path in given if not _is_in_sandbox(path, "read")]
    reach = Reach(
        {os.path.realpath(given[path]): "the workspace" if len(path) == 1 else spell(path) for path in writable}
    )
    for path, place in (*private, *places.items()):
        if path in given:
            if where := reach.over_links(place):
                faults.add(path, f"{quote(str(place))} passes a link inside {where}, which tools can redirect")
        elif where := reach.over(place):
            faults.add(path, f"{quote(str(place))} must not lie inside {where}, where tools can reach it")
        elif path[-1] != "cwd" and (where := reach.below(place)):
            faults.add(path, f"must not hold {where}")
    check_server(document, reach, faults)
    for path in filter(is_root, places):
        if within(os.path.realpath(tempfile.gettempdir()), [os.path.realpath(places[path])]):
            faults.add(path, "must not hold the server's temporary files; set TMPDIR to a folder outside it")
    check_children(document, reach, faults)
    return reach


def _is_given_to_tools(path: KeyPath) -> bool:
    return is_root(path) or _is_in_sandbox(path, "read") or _is_in_sandbox(path, "write")


def _is_in_sandbox(path: KeyPath, access: str) -> bool:
    """Whether it leads to an item of a sandbox's list of that name."""
    return path[-3:-1] == ("sandbox", access)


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
