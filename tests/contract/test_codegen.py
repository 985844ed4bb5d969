"""What is committed is what spec/ generates, and the two documents cannot disagree unnoticed."""

import copy
import difflib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from codegen.spec import CHECKOUT, disagreements, load


def test_the_generated_files_match_the_spec(tmp_path):
    subprocess.run([CHECKOUT / "codegen.sh", tmp_path], env=os.environ | {"PYTHON": sys.executable}, check=True)
    written = {path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()}
    committed = {path.relative_to(CHECKOUT) for path in (CHECKOUT / "generated").glob("*/*") if path.is_file()}

    def lines(path: Path):
        return path.read_text().splitlines(keepends=True) if path.exists() else ["(no such file)\n"]

    diff = [
        line
        for name in sorted(written | committed)
        for line in difflib.unified_diff(lines(CHECKOUT / name), lines(tmp_path / name), str(name), "regenerated")
    ]
    assert not diff, f"run ./codegen.sh to repair this:\n{''.join(diff[:200])}"


def turn(spec):
    return spec.routes["startTurn"].operation


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda spec: spec.parity["$defs"]["StartTurn"].update(properties={"x": {}}), "x differs"),
        (lambda spec: spec.parity["$defs"]["StartTurn"].pop("unevaluatedProperties"), "must refuse unknown fields"),
        (lambda spec: spec.parity["$defs"]["GetSession"].update(required=["max_messages"]), "require different"),
        (lambda spec: spec.parity["$defs"]["Id"].update({"x-error": "oops"}), "x-error oops"),
        (lambda spec: spec.verbs["StartTurn"].update(status=200), "no response 200"),
        (lambda spec: spec.verbs["StartTurn"].update(result={"$ref": "#/$defs/Call"}), "not its result"),
        (lambda spec: spec.verbs["StartTurn"].update(mcp="start"), "axlr_start_turn"),
        (lambda spec: spec.verbs["Prompt"].pop("streams"), "streams"),
        (lambda spec: turn(spec)["parameters"].pop(), "Idempotency-Key"),
        (lambda spec: turn(spec).update(operationId="other"), "no operation startTurn"),
    ],
)
def test_a_disagreement_between_the_documents_is_named(damage, words):
    spec = copy.deepcopy(load())
    damage(spec)
    assert words in "\n".join(disagreements(spec))
