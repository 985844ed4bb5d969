"""Issuing, listing and revoking client certificates. These commands edit the server's files, and need no server."""

import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import click
from click.core import ParameterSource

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.client.connection import Profiles
from axlr.config.dev_home import dev_home
from axlr.system import programs

F = TypeVar("F", bound=Callable[..., object])

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _placed(command: F) -> F:
    config = click.option("--config", type=_FILE, envvar="AXLR_CONFIG", help="The server's configuration file.")
    principals = click.option("--principals", type=_FILE, help="The principals file, in place of --config.")
    return config(principals(command))


@click.group()
def identity() -> None:
    """Issue, list and revoke client certificates, on the server's machine. A running server follows within 2 s.

    Without --config or --principals they work on the set-up of `axlr-serve --dev`.

    \b
    Examples:
      axlrctl identity add reviewer --roles approver
      axlrctl identity add ci --roles session_client,tool_operator --config service.yaml --out ./ci
      axlrctl identity revoke ci --config service.yaml
      axlrctl identity init /srv/tls --host agents.example.com
    """


@identity.command()
@click.argument("name")
@click.option(
    "--roles",
    multiple=True,
    required=True,
    help="Of session_client, approver, own_approver, tool_operator, gateway and admin, with commas.",
)
@_placed
@click.option("--ca", type=_FILE, help="The CA's certificate (default: client_ca_file, or ca.crt by --principals).")
@click.option("--ca-key", type=_FILE, help="The CA's key (default: ca.key beside its certificate).")
@click.option("--out", type=_FOLDER, help="Where to write NAME.crt and NAME.key (default: clients/ beside the CA).")
@click.option("--days", type=int, default=365, show_default=True, help="How long the certificate lasts.")
@pass_ctl
def add(
    ctl: Ctl,
    name: str,
    roles: tuple[str, ...],
    config: Path | None,
    principals: Path | None,
    ca: Path | None,
    ca_key: Path | None,
    out: Path | None,
    days: int,
) -> None:
    """Issue a certificate for the principal NAME, and list it with its roles."""
    from axlr.auth.issuing import add_identity
    from axlr.config.settings import read_setting

    if principals and click.get_current_context().get_parameter_source("config") is ParameterSource.ENVIRONMENT:
        config = None  # AXLR_CONFIG may be another server's, with another CA
    principals_file = _principals_file(config, principals)
    ca = ca or (Path(read_setting(config, "client_ca_file")) if config else principals_file.with_name("ca.crt"))
    ca_key = ca_key or ca.with_name("ca.key")
    if not ca_key.exists():
        raise click.ClickException(f"the CA's key is not at {ca_key}; give it with --ca-key")
    issued = add_identity(
        name,
        re.findall(r"[^,\s]+", " ".join(roles)),
        principals_file=principals_file,
        ca_file=ca,
        ca_key_file=ca_key,
        out_dir=(out or ca.with_name("clients")).absolute(),
        days=days,
    )
    files = ["--ca", str(ca.absolute()), "--cert", str(issued.cert_file), "--key", str(issued.key_file)]
    profile = Profiles.load().all().get(name)
    if profile and profile.cert_file == str(issued.cert_file):
        use = f"axlrctl --profile {name} info"
    else:
        use = f"axlrctl connection add {name} --url https://HOST:PORT {' '.join(map(programs.quote, files))}"
    text = f"certificate  {issued.cert_file}\nkey          {issued.key_file}\nTo use it:   {use}"
    ctl.result({"principal_id": name, "ca_file": ca.absolute(), **asdict(issued)}, text)


@identity.command("list")
@_placed
@pass_ctl
def list_(ctl: Ctl, config: Path | None, principals: Path | None) -> None:
    """List the certificates that may connect."""
    from axlr.config.principals import read_principals

    listed = read_principals(_principals_file(config, principals))
    entries = [
        {"principal_id": one.principal_id, "roles": sorted(one.roles), "certificate_sha256": digest}
        for digest, one in listed.items()
    ]
    rows = ([one.principal_id, ",".join(sorted(one.roles)), digest] for digest, one in listed.items())
    ctl.table({"entries": entries}, ["name", "roles", "sha256"], rows, "Nobody is listed.")


@identity.command()
@click.argument("name")
@_placed
@pass_ctl
def revoke(ctl: Ctl, name: str, config: Path | None, principals: Path | None) -> None:
    """Unlist every certificate of the principal NAME, or the one whose SHA-256 that is."""
    from axlr.auth.issuing import revoke_identity

    revoked = revoke_identity(name, principals_file=_principals_file(config, principals))
    lines = (f"Revoked {one.principal_id} ({digest})." for digest, one in revoked.items())
    ctl.result({"revoked": list(revoked)}, "\n".join(lines))


@identity.command()
@click.argument("directory", type=_FOLDER)
@click.option("--host", "hosts", multiple=True, help="A name or address that clients use (default: loopback).")
@pass_ctl
def init(ctl: Ctl, directory: Path, hosts: tuple[str, ...]) -> None:
    """Make a CA, a server certificate and an empty principals file in DIRECTORY. Nothing is replaced."""
    from axlr.auth.issuing import init_authority

    init_authority(directory, hosts)
    names = {
        "server_cert_file": "server.crt",
        "server_key_file": "server.key",
        "client_ca_file": "ca.crt",
        "principals_file": "principals.json",
    }
    settings = {key: str(directory.absolute() / name) for key, name in names.items()}
    ctl.result(settings, "\n".join(f"{key}: {path}" for key, path in settings.items()))
    ctl.note(
        f"Next: axlrctl identity add NAME --roles admin --principals {programs.quote(settings['principals_file'])}"
    )


def _principals_file(config: Path | None, principals: Path | None) -> Path:
    from axlr.config.settings import read_setting

    if principals:
        return principals
    if config:
        return Path(read_setting(config, "principals_file"))
    if not dev_home().exists():
        raise click.ClickException("there is no `axlr-serve --dev` set-up here; give --config or --principals")
    return dev_home().principals_file
