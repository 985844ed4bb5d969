"""docs/sdks.md, followed step by step in an empty folder, installs included."""

import pytest

from tests.support.examples import example

pytestmark = pytest.mark.node


@pytest.fixture
def follow(shell):
    """Runs the page's shell blocks that hold these words in one shell, and then `last`. Returns the output."""
    return lambda *words, last="": shell("".join(example("sdks.md", "sh", each) for each in ("curl", *words)) + last)


def test_openapi_python_client_drives_prompt_approval_and_answer(follow, tmp_path):
    (tmp_path / "example.py").write_text(example("sdks.md", "python"))
    assert "buy milk" in follow("openapi-python-client generate", last="python example.py")


def test_openapi_typescript_and_openapi_fetch_drive_prompt_approval_and_answer(follow, tmp_path):
    (tmp_path / "example.mts").write_text(example("sdks.md", "ts"))
    output = follow("npm init", "openapi-typescript openapi.json")
    assert "buy milk" in output
    assert "⚠" not in output
