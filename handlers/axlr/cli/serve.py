"""The command `axlr-serve`.

Each mode imports only what it uses: a container runs `--probe` every few seconds.
"""

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from axlr.config import ConfigError
from axlr.version import __version__

DEFAULT_PROBE_ADDRESS = "127.0.0.1:8081"
PROBE_TIMEOUT_SECONDS = 3

_EXAMPLES = """\
examples:
  axlr-serve --dev                             try it: makes certificates and a configuration, and serves
  axlr-serve --dev --workspace ~/project       the same, working on your own files
  axlr-serve --config service.yaml --check     list every fault in a configuration
  axlr-serve --config service.yaml             serve until SIGTERM or SIGINT
  axlr-serve --probe readyz                    exit 0 if the server on this machine is ready
"""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    try:
        return _probe(options.probe, options.config) if options.probe else _serve(options)
    except ConfigError as error:
        for fault in error.faults:
            print(f"axlr-serve: {fault}", file=sys.stderr)
        if options.dev and options.config.exists():
            print(f"The configuration of --dev is {options.config}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="axlr-serve",
        description="Runs LLM agents for other programs, over mutual TLS.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    source, action = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="a .json, .jsonc, .yaml or .toml file (default: $AXLR_CONFIG)")
    source.add_argument("--dev", action="store_true", help="serve on loopback with certificates made for you")
    action.add_argument("--check", action="store_true", help="check the configuration and exit")
    action.add_argument("--probe", choices=("livez", "readyz"), help="ask a running server; exit 0 only on 204")
    parser.add_argument("--workspace", metavar="DIR", help="with --dev: the directory that tools work in")
    parser.add_argument("--profile", metavar="NAME", default="all", help="all (default), web, or a name under workers")
    parser.add_argument("--no-http", action="store_true", help="listen only for probes: a worker node")
    parser.add_argument("--version", action="version", version=f"axlr-serve {__version__}")
    options = parser.parse_args(argv)
    if options.workspace is not None and not options.dev:
        parser.error("--workspace needs --dev; in a configuration file, set the key workspace")
    if options.dev:
        from axlr.config.dev_home import dev_home

        options.config = dev_home().config_file
    else:
        options.config = options.config or os.environ.get("AXLR_CONFIG")
        if not options.config and not options.probe:
            parser.error("give --config FILE, or --dev to try the server without one")
    return options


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


def _serve(options: argparse.Namespace) -> int:
    # Importing makes many objects and next to no garbage. The collector is back on once the server is up.
    gc.disable()
    from axlr.config.loader import load_config, refuse_windows

    refuse_windows()
    if options.dev:
        from axlr.cli.dev import DevSetup

        setup = DevSetup(options.workspace)
        config, on_started = setup.config, setup.announce
    else:
        config, on_started = load_config(options.config), None

    from axlr.cli.logs import configure_logging
    from axlr.cli.process import run
    from axlr.server import Server

    configure_logging(config.log_level, config.redact)
    try:
        server = Server(config, profile=options.profile, http=not options.no_http)
        if options.check:
            print("The configuration is valid.")
        else:
            run(server, on_started)
    except ConfigError as error:
        raise ConfigError(map(config.redact, error.faults)) from None
    return 0
