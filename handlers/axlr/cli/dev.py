"""`axlr-serve --dev`: makes what a first run needs, and says what to try next."""

import os
import sysconfig
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from axlr.auth import pki
from axlr.auth.issuing import add_identity, init_authority
from axlr.cli.dev_config import load_dev_config
from axlr.config import ConfigError
from axlr.config.dev_home import DevHome, dev_home
from axlr.config.files import write_atomically
from axlr.system import private, programs

if TYPE_CHECKING:
    from axlr.server import Server

RENEW_BEFORE = timedelta(days=30)

SAMPLE_FILES = {
    "README.md": "# Sample workspace\n\nThe agent's tools read, write and run commands in this folder.\n",
    "notes.txt": "Buy milk.\nWater the plants.\n",
}


class DevSetup:
    def __init__(self, workspace: str | None) -> None:
        self.home = dev_home()
        folder = None if workspace is None else Path(os.path.realpath(workspace))
        if folder and self.home.tls_dir.resolve().is_relative_to(folder):
            raise ConfigError([f"--workspace: {folder} holds the keys in {self.home.root}; choose a narrower folder"])
        try:
            private.make_folder(self.home.root)
            _ensure_certificates(self.home)
            _ensure_sample_workspace(self.home)
            self.config = load_dev_config(self.home, folder)
            self.read_again = partial(load_dev_config, self.home, folder, follow_keys=False)
        except OSError as error:
            raise ConfigError([f"{error.filename or self.home.root}: cannot be used: {error.strerror}"]) from None

    def announce(self, server: "Server") -> None:
        if server.address is None:
            return
        home, config = self.home, self.config
        url = f"https://{server.address}"
        write_atomically(home.url_file, f"{url}\n")
        model = config.defaults.model or "none"
        if model == "demo":
            model += " (offline; set OPENROUTER_API_KEY, OPENAI_API_KEY or ANTHROPIC_API_KEY for a real one)"
        else:
            model += " (to change it, edit defaults.model in the configuration)"
        readme = (Path(config.workspace) / "README.md").exists()
        print(
            f"""
axlr-serve is listening on {url}

  workspace      {config.workspace}
  configuration  {home.config_file}
  default model  {model}

In another terminal, try:

  {_axlrctl()} run "read {"README.md" if readme else "."}"
{_curl_example(home, url)}""",
            flush=True,
        )


def _axlrctl() -> str:
    """With its path, if this runs in a virtual environment that is not activated."""
    beside = programs.find("axlrctl", sysconfig.get_path("scripts"))
    return programs.quote(beside) if beside and not programs.find("axlrctl") else "axlrctl"


def _curl_example(home: DevHome, url: str) -> str:
    if not programs.CURL_READS_PEM:
        return ""
    cert_option = str(home.cert_file).replace(":", r"\:")  # To curl, a colon starts the password.
    return f"""
or:

  curl --cacert {programs.quote(str(home.ca_file))} \\
    --cert {programs.quote(cert_option)} \\
    --key {programs.quote(str(home.key_file))} \\
    {url}/v1/tools
"""


def _ensure_certificates(home: DevHome) -> None:
    """The admin is listed only when its certificate is issued, so one that the user revoked stays revoked."""
    if not home.principals_file.exists():
        home.cert_file.unlink(missing_ok=True)
    leaves = ((home.server_cert_file, home.server_key_file), (home.cert_file, home.key_file))
    for cert_file, key_file in leaves:
        if not (home.ca_file.exists() and _lasts(cert_file, key_file)):
            cert_file.unlink(missing_ok=True)
            key_file.unlink(missing_ok=True)
    init_authority(home.tls_dir)
    if not home.cert_file.exists():
        add_identity(
            home.cert_file.stem,
            ["admin"],
            principals_file=home.principals_file,
            ca_file=home.ca_file,
            ca_key_file=home.ca_key_file,
            out_dir=home.cert_file.parent,
        )


def _lasts(cert_file: Path, key_file: Path) -> bool:
    if not (cert_file.exists() and key_file.exists()):
        return False
    return pki.load_key_pair(cert_file, key_file).certificate.not_valid_after_utc > datetime.now(UTC) + RENEW_BEFORE


def _ensure_sample_workspace(home: DevHome) -> None:
    if not home.workspace.exists():
        home.workspace.mkdir()
        for name, text in SAMPLE_FILES.items():
            (home.workspace / name).write_text(text, encoding="utf-8")
