"""One setting of a configuration file, for commands that have neither the server's secrets nor its start-up time."""

from pathlib import Path

from axlr.config.faults import Faults
from axlr.config.formats import read_document
from axlr.config.interpolation import Interpolation


def read_setting(config_file: str | Path, key: str) -> str:
    faults = Faults()
    document = read_document(Path(config_file), faults)
    value = Interpolation(faults).expand(document.get(key), (key,)) if isinstance(document, dict) else None
    if not isinstance(value, str):
        faults.add((key,), "is required, as a string")
    faults.raise_any()
    return str(value)
