"""npm's oidc-provider on loopback, which `npm install --prefix tests/node` brings."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.issuer import AUDIENCE


@contextmanager
def certified_issuer(console="https://axlr.example.com/console/"):
    """Yields its URL. Its client `console` may be sent back to that address."""
    command = ["node", Path(__file__).parents[1] / "node/issuer.mjs", AUDIENCE, console]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[1] for line in process.stdout if line.startswith("listening")), None)
            assert url, "run `npm install --prefix tests/node` first"
            yield url
        finally:
            process.kill()
