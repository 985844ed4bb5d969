"""pyproject.toml declares what the code imports."""

import ast
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OURS = {"axlr", "axlr_contract", "codegen", "tests"}
PYWIN32 = ("win32", "winerror", "pywintypes", "ntsecuritycon")
"""How its modules begin. It is installed only on Windows."""


def declared(extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def imports(folder):
    """Each imported name in full, with a file that imports it."""
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, path) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((f"{node.module}.{alias.name}", path) for alias in node.names)


@pytest.fixture(scope="module")
def provider_of():
    """By module. A namespace such as `google` is shared, so its top-level name does not tell the distribution."""
    found = {}
    for distribution in distributions():
        name = canonicalize_name(distribution.name)
        for line in (distribution.read_text("RECORD") or "").splitlines():
            if (file := line.partition(",")[0]).endswith((".py", ".so", ".pyd")):
                found[file.partition(".")[0].removesuffix("/__init__").replace("/", ".")] = name
    return found


@pytest.mark.parametrize("folder", ["handlers", "generated", "codegen"])
def test_every_imported_package_is_declared(provider_of, folder):
    allowed = declared(PROJECT["optional-dependencies"].keys() - ({"dev"} if folder != "codegen" else set()))
    missing = {}
    for name, path in imports(folder):
        parts = name.split(".")
        if parts[0] not in OURS and parts[0] not in sys.stdlib_module_names:
            modules = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            # The package of an extra that is not installed is taken to have its module's name.
            provider = next((provider_of[each] for each in modules if each in provider_of), canonicalize_name(parts[0]))
            if ("pywin32" if name.startswith(PYWIN32) else provider) not in allowed:
                missing[provider] = str(path.relative_to(ROOT))
    assert not missing, "add these to pyproject.toml"
