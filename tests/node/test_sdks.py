"""The examples in docs/sdks.md, run on SDKs that are generated from the served document."""

import pytest

from tests.support.examples import example

pytestmark = pytest.mark.node


@pytest.fixture(autouse=True)
def served_document(server, tmp_path):
    (tmp_path / "openapi.json").write_bytes(server.api().request("GET", "/v1/openapi.json").content)


def test_openapi_python_client_drives_prompt_approval_and_answer(run, tmp_path):
    assert "warning" not in run("sh", "-ec", example("sdks.md", "sh", "openapi-python-client generate")).lower()
    (tmp_path / "example.py").write_text(example("sdks.md", "python"))
    assert "buy milk" in run("python", "example.py")


def test_openapi_typescript_and_openapi_fetch_drive_prompt_approval_and_answer(run, tmp_path):
    (tmp_path / "example.mts").write_text(example("sdks.md", "ts"))
    output = run("sh", "-ec", example("sdks.md", "sh", "openapi-typescript openapi.json"))
    assert "buy milk" in output
    assert "warn" not in output.lower()
    assert "⚠" not in output
