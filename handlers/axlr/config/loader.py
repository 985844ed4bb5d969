"""From a file or a dictionary to a checked configuration."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from axlr.config.checks import Document, check_header_value, check_rules, entries
from axlr.config.faults import Faults, KeyPath, quote
from axlr.config.files import read_text
from axlr.config.formats import MAX_BYTES, read_document
from axlr.config.interpolation import Interpolation
from axlr.config.places import Places, check_contents, check_reach, private_places, usable_places
from axlr.config.platform import check_platform
from axlr.config.reach import Reach
from axlr.config.redaction import Redactor, credentials_in
from axlr.config.shape import check_shape, marked_paths
from axlr_contract import config as contract

OPENROUTER = {"id": "openrouter", "type": "openai-completions", "base_url": "https://openrouter.ai/api/v1"}


class Config(contract.Config):
    _redactor: Redactor = PrivateAttr(default_factory=Redactor)
    _private_paths: tuple[Path, ...] = PrivateAttr(default=())
    _reach: Reach = PrivateAttr(default_factory=Reach)
    _file: Path | None = PrivateAttr(default=None)
    _sources: tuple[Path, ...] = PrivateAttr(default=())
    _read_at: float = PrivateAttr(default_factory=time.time)

    def redact(self, text: str) -> str:
        """`text` without any key, and without any value that came from the environment or a file."""
        return self._redactor(text)

    @property
    def redactor(self) -> Redactor:
        """For text that comes in pieces, or has been cut."""
        return self._redactor

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """What no tool may read: the state directory, the configuration and every file that holds a secret."""
        return self._private_paths

    @property
    def reach(self) -> Reach:
        """What tools can write."""
        return self._reach

    @property
    def file(self) -> Path | None:
        """Where `load_config` found it."""
        return self._file

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that its values came from."""
        return self._sources

    @property
    def read_at(self) -> float:
        """A change to its files before this time is in it."""
        return self._read_at

    def following(self, earlier: "Config") -> "Config":
        """A copy that keeps private all that `earlier` did, and shares its redactor, which must learn this one's."""
        config = self.model_copy()
        config._redactor = earlier._redactor
        config._private_paths = tuple(dict.fromkeys((*earlier._private_paths, *self._private_paths)))
        return config

    def __repr__(self) -> str:
        return self.redact(super().__repr__())

    __str__ = __repr__


def load_config(path: str | Path) -> Config:
    """Raises ConfigError with every fault found."""
    faults = Faults()
    file, began = Path(path).absolute(), time.time()
    config = build_config(read_document(file, faults), [file], faults)
    config._file, config._read_at = file, began
    return config


def parse_config(document: Mapping[str, Any]) -> Config:
    """Does for a dictionary all that `load_config` does for a file. A path may be given as a `Path`."""
    return build_config(document, [], Faults())


def build_config(source: Any, own_files: Sequence[Path], faults: Faults) -> Config:
    """`own_files` are as private as the secrets that `source` names. `faults` may hold some already."""
    interpolation = Interpolation(faults)
    document = interpolation.expand(source)
    credentials = list(credentials_in(document))
    schema = json.loads(Path(contract.__file__).with_suffix(".schema.json").read_bytes())
    check_shape(document, schema, faults)
    document = _without_faults(document, (), faults) or {}
    document.pop("$schema", None)
    _drop_blanks(document)

    places = usable_places(marked_paths(document, schema, schema), faults)
    credentials += _add_openrouter(document, places, faults)
    private = [*private_places(places), *interpolation.files]
    private += [(("configuration",), file) for file in own_files]
    check_platform(document, faults)
    check_rules(document, faults)
    check_contents(document, places, faults)
    reach = check_reach(document, places, private, faults)
    collector_headers = document.get("tracing", {}).get("headers", {})
    redactor = Redactor(credentials, [*interpolation.values, *collector_headers.values()])
    faults.raise_any(redactor)

    config = Config.model_validate(document)
    config._redactor = redactor
    config._reach = reach
    key_file = [Path(config.model_api_key_file)] if config.model_api_key_file else []
    config._sources = (*own_files, *key_file, *(file for _, file in interpolation.files))
    config._private_paths = tuple(dict.fromkeys(place for _, place in private))
    return config


def _without_faults(value: Any, path: KeyPath, faults: Faults) -> Any:
    if path in faults.causes:
        return None
    if isinstance(value, dict):
        sound = (key for key in value if (*path, key) not in faults.causes)
        return {key: _without_faults(value[key], (*path, key), faults) for key in sound}
    if isinstance(value, list):
        return [_without_faults(item, (*path, index), faults) for index, item in enumerate(value)]
    return value


def _drop_blanks(document: Document) -> None:
    """A provider's blank setting is an absent one, so that `{env:NAME:-}` can leave it out."""
    for _, provider in entries(document, "providers"):
        for key in ("base_url", "key", "account_id"):
            if value := provider.pop(key, "").strip():
                provider[key] = value


def _add_openrouter(document: Document, places: Places, faults: Faults) -> list[str]:
    """Turns `model_api_key_file` into the provider that it stands for, and returns the key, if there is one."""
    path = ("model_api_key_file",)
    if path[0] not in document or document.get("providers"):
        return []
    key = ""
    if path in places:
        try:
            key = read_text(places[path], MAX_BYTES).strip()
            if not key:
                raise ValueError("is empty")
        except ValueError as error:
            faults.add(path, f"{quote(str(places[path]))} {error}")
        check_header_value(key, path, faults)
    document["providers"] = [OPENROUTER if path in faults.causes else {**OPENROUTER, "key": key}]
    return [key]
