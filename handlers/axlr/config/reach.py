"""What tools can write, and the rule that the server loads none of it."""

import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl

import platformdirs

import axlr_contract
from axlr.config.checks import Document, entries
from axlr.config.faults import Faults, KeyPath, quote
from axlr.config.routes import route, within
from axlr.system import paths

_FILE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "OPENSSL_CONF", "PGPASSFILE", "PGSERVICEFILE", "PGSSLROOTCERT")
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT")


@dataclass(frozen=True, slots=True)
class Reach:
    folders: Mapping[str, str] = field(default_factory=dict)
    """The real name of each folder that tools can write, with the words for it in a fault."""

    def over(self, path: str | Path) -> str | None:
        """The folder from which tools could change `path`, or where it leads. A relative one is the server's."""
        return self._first(route(os.path.join(working_directory(), path)))

    def over_links(self, path: str | Path) -> str | None:
        """The same for a folder that may itself be writable, so long as tools cannot make it another one."""
        return self._first(step for step in route(str(path)) if paths.is_link(step))

    def below(self, folder: str | Path) -> str | None:
        real = os.path.realpath(folder)
        return next((name for writable, name in self.folders.items() if within(writable, [real])), None)

    def _first(self, steps: Iterable[str]) -> str | None:
        return next((self.folders[folder] for step in steps if (folder := within(step, self.folders))), None)


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def check_server(document: Document, reach: Reach, faults: Faults) -> None:
    """What this process loads without the schema marking it as a path."""
    packages = [str(Path(__file__).parent.parent), str(Path(axlr_contract.__file__).parent)]
    for code in (*packages, sys.prefix, sys.base_prefix, sys.executable):
        if where := reach.over(code) or (code in packages and reach.below(code)):
            faults.add(_key_of(where), f"{where} must not hold the server's own code, {quote(code)}")
    for path, how in _loaded_by_the_process():
        if where := reach.over(path):
            place = quote(os.path.join(working_directory(), path))
            faults.add(_key_of(where), f"the server loads from {place}, inside {where}; {how}")
    for key, path in _loaded_by_settings(document):
        if where := reach.over(path):
            faults.add(key, f"loads {quote(path)}, which must not lie inside {where}, where tools can reach it")


def _key_of(where: str) -> KeyPath:
    """A workspace's name has no dot."""
    return tuple(where.split(".")) if where.endswith(".root") else ("workspace",)


def _loaded_by_the_process() -> Iterator[tuple[str, str]]:
    """It is too late to drop one of these: at the next start, it is loaded before any check."""
    for entry in sys.path:
        yield entry, "take it off PYTHONPATH, keep your script outside, or start Python with -P"
    if site.ENABLE_USER_SITE and site.USER_SITE:
        yield site.USER_SITE, "set PYTHONNOUSERSITE=1"
    if sys.pycache_prefix:
        yield sys.pycache_prefix, "change PYTHONPYCACHEPREFIX"
    for name in (*_LOADER_VARIABLES, *_FILE_VARIABLES):
        if value := os.environ.get(name):
            for entry in value.split(os.pathsep):
                if "/" in entry or name not in ("LD_PRELOAD", "LD_AUDIT"):
                    yield entry, f"take it out of {name}, where an empty entry means the working directory"


def _loaded_by_settings(document: Document) -> Iterator[tuple[KeyPath, str]]:
    for name, value in parse_qsl(document.get("database_url", "").partition("?")[2]):
        if name.startswith(("sslcert", "sslkey", "sslrootcert", "sslcrl", "passfile")) and value != "system":
            yield ("database_url",), value
    local = {
        provider.get("id")
        for _, provider in entries(document, "providers")
        if provider.get("type") == "local-embeddings"
    }
    for path, model in entries(document, "embedding_models"):
        if model.get("provider") in local:
            name = model.get("provider_model_id", "")
            cache = os.environ.get("FASTEMBED_CACHE_PATH") or str(platformdirs.user_cache_path("axlr"))
            yield (*path, "provider_model_id"), name if paths.is_absolute(name) else cache
