"""Rules ignore letter case only in folders that do. tests/windows has a file system that ignores it throughout."""

import os

import pytest

from tests.support.tools import Rig

RULE = {"allow": [{"field": "path", "regex": "src/.*"}], "reject": [{"field": "path", "literal": ".env"}]}


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, permissions={"local_read": RULE})
    (rig.workspace / "src").mkdir()
    (rig.workspace / "src/a").touch()
    return rig


def verdicts(rig, *paths):
    return [rig.judge("local_read", path=path) for path in paths]


def test_case_counts_where_the_file_system_tells_names_apart(rig):
    (rig.workspace / "src/A").hardlink_to(rig.workspace / "src/a")
    assert verdicts(rig, ".env", ".ENV", "src/.ENV", "SRC/a", "new/.ENV") == ["reject", "ask", "allow", "ask", "ask"]


def test_a_folder_that_ignores_case_widens_rejects_and_only_a_whole_path_of_them_widens_allows(rig, monkeypatch):
    """Mounting such a file system takes privileges, so the one look-up that tells it is simulated."""
    real, ignoring = os.path.lexists, [rig.workspace / "src"]
    monkeypatch.setattr(os.path, "lexists", lambda path: real(path) or path.parent in ignoring)
    assert verdicts(rig, ".ENV", "src/.ENV", "src/new/.Env", "SRC/a") == ["ask", "reject", "reject", "ask"]
    ignoring.append(rig.workspace)
    assert verdicts(rig, ".ENV", "SRC/a") == ["reject", "allow"]
    assert not rig.gate.scope.may_show(".ENV")
