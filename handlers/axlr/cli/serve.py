"""The command `axlr-serve`.

Each mode imports only what it uses: a container runs `--probe` every few seconds.
"""

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from axlr.config import ConfigError
from axlr.version import __version__

DEFAULT_PROBE_ADDRESS = "127.0.0.1:8081"
PROBE_TIMEOUT_SECONDS = 3

_EXAMPLES = """\b
Examples:
  axlr-serve --dev                             try it: makes certificates and a configuration, and serves
  axlr-serve --dev --workspace ~/project       the same, working on your own files
  axlr-serve --config service.yaml --check     list every fault in a configuration
  axlr-serve --config service.yaml             serve until SIGTERM or SIGINT; SIGHUP reloads the file
  axlr-serve --probe readyz                    exit 0 if the server on this machine is ready
"""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return int(axlr_serve.main(argv, "axlr-serve", standalone_mode=False))
    except click.UsageError as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130


@click.command(epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.option("--config", metavar="FILE", help="A .json, .jsonc, .yaml or .toml file (default: $AXLR_CONFIG).")
@click.option("--dev", is_flag=True, help="Serve on loopback with certificates made for you.")
@click.option("--check", is_flag=True, help="Check the configuration and exit.")
@click.option("--probe", type=click.Choice(["livez", "readyz"]), help="Ask a running server; exit 0 only on 204.")
@click.option("--workspace", metavar="DIR", help="With --dev: the directory that tools work in.")
@click.option("--profile", metavar="NAME", default="all", help="all (default), web, or a name under workers.")
@click.option("--no-http", is_flag=True, help="Listen only for probes: a worker node.")
@click.option("--watch", is_flag=True, help="Reload when the configuration file, or a secret that it names, changes.")
@click.version_option(__version__, message="axlr-serve %(version)s")
def axlr_serve(
    config: str | None,
    dev: bool,
    check: bool,
    probe: str | None,
    workspace: str | None,
    profile: str,
    no_http: bool,
    watch: bool,
) -> int:
    """Runs LLM agents for other programs, over mutual TLS."""
    if dev and config is not None:
        raise click.UsageError("give --config or --dev, not both")
    if check and probe:
        raise click.UsageError("give --check or --probe, not both")
    if workspace is not None and not dev:
        raise click.UsageError("--workspace needs --dev; in a configuration file, set the key workspace")
    if dev:
        from axlr.config.dev_home import dev_home

        config = str(dev_home().config_file)
    config = config or os.environ.get("AXLR_CONFIG")
    try:
        if probe:
            return _probe(probe, config)
        if not config:
            raise click.UsageError("give --config FILE, or --dev to try the server without one")
        return _serve(config, dev=dev, workspace=workspace, profile=profile, http=not no_http, check=check, watch=watch)
    except ConfigError as error:
        for fault in error.faults:
            print(f"axlr-serve: {fault}", file=sys.stderr)
        if dev and config and Path(config).exists():
            print(f"The configuration of --dev is {config}", file=sys.stderr)
        return 1


def _probe(name: str, config_file: str | None) -> int:
    import http.client

    from axlr.config.addresses import split_address
    from axlr.config.settings import read_setting

    address = read_setting(config_file, "probe_listen") if config_file else DEFAULT_PROBE_ADDRESS
    try:
        host, port = split_address(address)
        if port == 0:
            raise ValueError("port 0 is picked at start, so ask the address that the server logged")
    except ValueError as error:
        raise ConfigError([f"probe_listen: {error}"]) from None
    connection = http.client.HTTPConnection(host, port, timeout=PROBE_TIMEOUT_SECONDS)
    try:
        connection.request("GET", f"/{name}")
        status = connection.getresponse().status
        if status == 204:
            return 0
        cause = f"answered {status}"
    except (OSError, http.client.HTTPException) as error:
        cause = f"did not answer: {getattr(error, 'strerror', None) or type(error).__name__}"
    finally:
        connection.close()
    print(f"axlr-serve: {address}/{name} {cause}", file=sys.stderr)
    return 1


def _serve(
    config_file: str, *, dev: bool, workspace: str | None, profile: str, http: bool, check: bool, watch: bool
) -> int:
    # Importing makes many objects and next to no garbage. The collector is back on once the server is up.
    gc.disable()
    from axlr.config.loader import load_config
    from axlr.system import events, programs

    programs.use_utf8()
    events.ignore_reload_signal()
    if dev:
        from axlr.cli.dev import DevSetup

        setup = DevSetup(workspace)
        config, source, on_started = setup.config, setup.read_again, setup.announce
    else:
        config, source, on_started = load_config(config_file), None, None

    from axlr.cli.logs import configure_logging
    from axlr.cli.process import run
    from axlr.server import Server

    configure_logging(config.log_level, config.redact)
    try:
        server = Server(config, profile=profile, http=http, source=source, watch=watch)
        if check:
            print("The configuration is valid.")
        else:
            run(server, on_started)
    except ConfigError as error:
        raise ConfigError(map(config.redact, error.faults)) from None
    return 0
