"""Runs each generator: every module of this package that has a `generate(root)`."""

import importlib
import pkgutil
import sys
from pathlib import Path

import codegen
from codegen.spec import SpecError

try:
    for found in pkgutil.iter_modules(codegen.__path__):
        if found.name != "__main__":
            module = importlib.import_module(f"codegen.{found.name}")
            if hasattr(module, "generate"):
                module.generate(Path(sys.argv[1]).resolve())
except SpecError as error:
    sys.exit(f"codegen: {error}")
