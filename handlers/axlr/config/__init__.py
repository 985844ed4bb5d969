"""The configuration, and the files that it names.

The loader's names load on first use, so that `--probe` and `axlrctl` do not pay for the models and the validator.
"""

from typing import TYPE_CHECKING

from axlr.config.faults import ConfigError

if TYPE_CHECKING:
    from axlr.config.loader import Config, load_config, parse_config

__all__ = ["Config", "ConfigError", "load_config", "parse_config"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from axlr.config import loader

    return getattr(loader, name)
