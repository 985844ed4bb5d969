"""What the process that servers are forked from does once, and each of them is spared."""

import gc
from importlib import import_module

from axlr_contract.base import Shape

MODULES = (
    "pytest",  # each child runs the parent's main script again
    "alembic.command",
    "alembic.config",
    "axlr.cli.logs",
    "axlr.cli.process",
    "axlr.cli.serve",
    "axlr.config.loader",
    "axlr.recall.engine",
    "axlr.recall.index.sqlite",
    "regex",
    "uvloop",
)


def build_validators(model):
    for kind in model.__subclasses__():
        kind.model_rebuild()
        build_validators(kind)


for name in MODULES:
    import_module(name)
build_validators(Shape)
gc.freeze()
