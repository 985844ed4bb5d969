"""Mutation testing of the code that keeps the guarantees: `python -m tests.mutation [AREA...]`.

mutmut works in a copy, where the package is under `src`: it derives a module's name from its path. With `--keep DIR`
each area's copy stays, for `mutmut browse`, and the next run tries only the mutants that a change may have affected.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REQUIRED = 0.9
FAILED = 1
"""pytest's exit status. A mutant that only timed out or crashed is not counted as killed."""


@dataclass(frozen=True)
class Area:
    modules: tuple[str, ...]
    tests: tuple[str, ...]
    """They must run the code in their own process: a server that they start has no mutant."""
    only: tuple[str, ...] = ()
    """Patterns of mutmut's names, where not all of each module counts."""


def core(*names):
    return tuple(f"core.{name}" for name in names)


AREAS = {
    "lifecycles": Area(
        core("session", "session_log", "sealing", "work", "claim", "direct", "call", "lifecycle", "usage")
        + core("approvals", "grants", "client_calls", "messages", "delegation", "overlap"),
        ("tests/core", *(f"--ignore=tests/core/test_{name}.py" for name in ("diagrams", "admission"))),
    ),
    "idempotency": Area(
        ("store.idempotency", "verbs.command", "verbs.dispatch"),
        ("tests/core/test_idempotency.py",),
        ("axlr.store.idempotency.*", "*.command.*once__*", "*.command.x__session_of__*", "*.dispatch.x__key__*"),
    ),
    "gate": Area(
        ("tools.gate", "tools.rules", "runner.calls"),
        (
            "tests/core/test_gate.py",
            "tests/core/test_admission.py",
            "tests/tools/test_rules.py",
            "tests/tools/test_shell_rules.py",
            "-k",
            "not starts_only_what_the_rules_were_shown",
        ),
    ),
    "callers": Area(
        ("auth.authenticator", "auth.tokens", "auth.keys", "auth.principals", *core("principal_ids", "caller")),
        ("tests/auth/in_process",),
    ),
}


def source_of(module):
    return f"src/axlr/{module.replace('.', '/')}.py"


def prepare(folder, area):
    caches = shutil.ignore_patterns("__pycache__", "node_modules")
    for source, target in (("handlers/axlr", "src/axlr"), ("tests", "tests")):
        shutil.copytree(ROOT / source, folder / target, ignore=caches, dirs_exist_ok=True)
    settings = {
        "source_paths": ["src"],
        "only_mutate": [source_of(module) for module in area.modules],
        "pytest_add_cli_args_test_selection": area.tests,
        "pytest_add_cli_args": ["-p", "anyio.pytest_plugin", "-p", "no:cacheprovider", "--tb=no"],
        "timeout_constant": 4,
        "timeout_multiplier": 4,
        "use_git_change_detection": False,
    }
    section = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    (folder / "pyproject.toml").write_text(f"{(ROOT / 'pyproject.toml').read_text()}\n[tool.mutmut]\n{section}")


def outcomes(folder, area):
    """Each mutant's exit status."""
    found = {}
    for module in area.modules:
        found |= json.loads((folder / "mutants" / f"{source_of(module)}.meta").read_text())["exit_code_by_key"]
    return {name: status for name, status in found.items() if any(fnmatch(name, one) for one in area.only or ["*"])}


def mutate(folder, area):
    """Prints the survivors. Returns how many mutants were killed, and how many there are."""
    prepare(folder, area)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TEST_DATABASE": "sqlite"}
    command = [sys.executable, "-m", "mutmut", "run", "--max-children=1", *area.only]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    statuses = outcomes(folder, area)
    survivors = [name for name, status in statuses.items() if status != FAILED]
    print("Not killed (`mutmut show NAME` in a kept copy gives the change):", *survivors, sep="\n")
    return len(statuses) - len(survivors), len(statuses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"of {', '.join(AREAS)} (default: all)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave it")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"there is no area {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory(prefix="axlr-mutation-") as temporary:
        folder = options.keep or Path(temporary)
        results = {name: mutate(folder / name, AREAS[name]) for name in options.areas or AREAS}
    for name, (killed, mutants) in results.items():
        print(f"{name}: {killed} of {mutants} mutants killed ({killed / mutants:.1%})")
    return any(killed < REQUIRED * mutants for killed, mutants in results.values())


if __name__ == "__main__":
    sys.exit(main())
