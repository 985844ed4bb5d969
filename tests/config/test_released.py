"""A configuration that the first release documented still loads."""

import base64
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from axlr.config import parse_config

DOCUMENTED = (Path(__file__).parents[1] / "store/released/configurations.yaml").read_text().split("\n--- # ")[1:]
PROGRAMS = ("usr/local/bin/mcp-server-filesystem", "usr/local/bin/kmp-mcp")
FILES = tuple(f"etc/axlr/kmp/{name}" for name in ("ca.crt", "tls.crt", "tls.key"))
FOLDERS = ("work", "manuals", "home/build/.cargo", "home/build/.rustup")


@pytest.mark.parametrize("example", DOCUMENTED, ids=lambda example: example.partition("\n")[0])
def test_it_loads(example, document, tmp_path, monkeypatch):
    for name in (*PROGRAMS, *FILES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o700)
    for name in FOLDERS:
        (tmp_path / name).mkdir(parents=True)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "TICKETS_TOKEN"):
        monkeypatch.setenv(name, "a-secret-value")
    monkeypatch.setenv("AXLR_WEBHOOK_SECRET", "whsec_" + base64.b64encode(bytes(range(32))).decode())
    monkeypatch.setenv("DATABASE_URL", "postgresql://axlr:password@db.internal/axlr?sslmode=verify-full")
    text = example.partition("\n")[2].replace("/srv/", f"{tmp_path}/")
    for root in ("/usr/local/", "/etc/axlr/", "/home/build/"):
        text = text.replace(root, f"{tmp_path}{root}")
    settings = YAML(typ="safe").load(text)
    assert parse_config(document | settings).model_fields_set >= settings.keys()
