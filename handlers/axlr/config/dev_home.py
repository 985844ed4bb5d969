"""Where `axlr-serve --dev` keeps its files, so that `axlrctl` can find them."""

from pathlib import Path

import platformdirs

DEFAULT_URL = "https://127.0.0.1:8443"


class DevHome:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config_file = root / "config.yaml"
        self.state_dir = root / "state"
        self.workspace = root / "workspace"
        self.url_file = root / "url"
        self.tls_dir = root / "tls"
        self.ca_file = self.tls_dir / "ca.crt"
        self.ca_key_file = self.tls_dir / "ca.key"
        self.server_cert_file = self.tls_dir / "server.crt"
        self.server_key_file = self.tls_dir / "server.key"
        self.principals_file = self.tls_dir / "principals.json"
        self.cert_file = self.tls_dir / "admin.crt"
        self.key_file = self.tls_dir / "admin.key"
        self.identities_dir = self.tls_dir / "clients"

    def exists(self) -> bool:
        return self.cert_file.exists()

    def url(self) -> str:
        """Where the server last listened."""
        return self.url_file.read_text(encoding="utf-8").strip() if self.url_file.exists() else DEFAULT_URL


def dev_home() -> DevHome:
    return DevHome(platformdirs.user_data_path("axlr", appauthor=False).absolute() / "dev")
