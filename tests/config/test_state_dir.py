import os
import stat

import pytest

from axlr.config import ConfigError
from axlr.config.state_dir import claim_state_dir


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def refusal(path):
    with pytest.raises(ConfigError) as caught, claim_state_dir(path):
        pass
    return str(caught.value)


@pytest.fixture
def state(tmp_path):
    """As a volume's fsGroup leaves it."""
    (tmp_path / "state/inner").mkdir(parents=True)
    (tmp_path / "state/inner/file").touch()
    (tmp_path / "state/inner/file").chmod(0o664)
    (tmp_path / "state/inner").chmod(0o2775)
    (tmp_path / "state").chmod(0o2775)
    return tmp_path / "state"


def test_a_missing_directory_is_made_owner_only(tmp_path):
    with claim_state_dir(tmp_path / "a/b"):
        assert mode(tmp_path / "a/b") == 0o700


def test_an_open_directory_is_tightened_with_its_contents(state):
    with claim_state_dir(state):
        assert [mode(state / name) for name in (".", "inner", "inner/file")] == [0o700, 0o700, 0o600]


def test_a_second_claim_is_refused_until_the_first_ends(state):
    with claim_state_dir(state):
        assert "in use by another server" in refusal(state)
    with claim_state_dir(state):
        pass


def test_a_symlink_is_refused_and_nothing_is_changed(state, tmp_path):
    (tmp_path / "link").symlink_to(state)
    assert "is a symlink" in refusal(tmp_path / "link")
    (state / "inner/link").symlink_to(tmp_path / "nowhere")
    assert 'inner/link" is a symlink' in refusal(state)
    assert (mode(state), [entry.name for entry in state.iterdir()]) == (0o2775, ["inner"])


def test_another_owners_directory_is_refused(state, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: state.stat().st_uid + 1)
    assert "another owner" in refusal(state)


def test_a_shared_or_home_directory_is_not_taken_over(state):
    (state / ".profile").touch()
    assert "name a subfolder" in refusal(state)
    (state / "inner").chmod(0o1777)
    assert "name a subfolder" in refusal(state / "inner")
