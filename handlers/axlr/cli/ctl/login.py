"""`login` and `logout`: a connection profile whose identity is a token."""

import os
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import click

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.client import Client
from axlr.client.connection import Connection, Profiles, find_server
from axlr.client.login import Offer, offers_of, sign_in
from axlr.system.private import make_folder

DEFAULT_NAME = "sso"


@click.command()
@click.option("--issuer", metavar="ID", help="Which of the server's issuers, if it has several.")
@click.option("--client-id", help="The issuer's client for the device flow (default: the one that the server names).")
@pass_ctl
def login(ctl: Ctl, issuer: str | None, client_id: str | None) -> None:
    """Sign in with a browser, on any device, and save the profile that --profile names (default: sso).

    It becomes the default profile if there is no other. Its token is renewed for as long as the issuer allows.

    \b
    Examples:
      axlrctl login --url https://agents.example.com:8444
      axlrctl login                             again, to the same server
    """
    name = _profile_name(ctl)
    earlier = Profiles.load().all().get(name)
    if earlier and earlier.cert_file:
        raise click.ClickException(f"the profile {name} has a certificate; choose another name with --profile")
    server = find_server(ctl.settings.get("url"), ctl.settings.get("ca_file"), earlier)
    offer = _choose(offers_of(server), issuer, client_id)
    if not (client_id := client_id or offer.client_id):
        raise click.ClickException(f"the server names no client_id for the issuer {offer.id}; give --client-id")

    def show(page: str, code: str) -> None:
        ctl.note(f"{server.url} asks for a token from {offer.issuer}, for the audience {offer.wanted_audience}.")
        ctl.note(f"Open {page} and confirm the code {code}")

    signed_in = sign_in(offer, client_id, show)
    with Client(server.with_token(signed_in.access_token)) as client:
        me = client.get_info()
    file = _login_file(name, server)
    for folder in (file.parent.parent, file.parent):
        make_folder(folder)
    signed_in.save(file)
    profiles = Profiles.load()
    if not profiles.all():
        profiles.default = name
    profiles.saved[name] = replace(server, token_file=str(file))
    profiles.save()
    if earlier and earlier.url != server.url:
        forget_login(name, earlier)
    hint = "" if profiles.default == name else f" To use it: axlrctl --profile {name} info"
    found = {"profile": name, "principal_id": me.principal_id, "roles": me.roles}
    ctl.result(found, f"Signed in as {me.principal_id} ({', '.join(me.roles) or 'no roles'}).{hint}")


@click.command()
@pass_ctl
def logout(ctl: Ctl) -> None:
    """Delete the tokens that `login` saved. The profile stays, for the next `login`."""
    name = _profile_name(ctl)
    if not forget_login(name, Profiles.load().named(name)):
        raise click.ClickException(f"the profile {name} is not signed in")
    ctl.result({"profile": name}, f"Signed out of {name}.")


def forget_login(name: str, connection: Connection) -> bool:
    file = _login_file(name, connection)
    existed = file.exists()
    file.unlink(missing_ok=True)
    return existed


def _login_file(name: str, server: Connection) -> Path:
    """It goes by the address too, so that a program still running on the old profile gets no other server's token."""
    return Profiles.file().with_name("logins") / f"{sha256(repr((name, server.url)).encode()).hexdigest()[:32]}.json"


def _profile_name(ctl: Ctl) -> str:
    if name := ctl.settings.get("profile") or os.environ.get("AXLR_PROFILE"):
        return name
    profiles = Profiles.load()
    default = profiles.saved.get(profiles.default or "")
    return profiles.default if profiles.default and default and default.token_file else DEFAULT_NAME


def _choose(offers: list[Offer], issuer: str | None, client_id: str | None) -> Offer:
    fitting = [offer for offer in offers if issuer in (None, offer.id)]
    if len(fitting) > 1 and not client_id:
        fitting = [offer for offer in fitting if offer.client_id]
    if len(fitting) != 1:
        raise click.ClickException(f"choose with --issuer from {', '.join(offer.id for offer in offers)}")
    return fitting[0]
