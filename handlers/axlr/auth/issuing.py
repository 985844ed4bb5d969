"""Setting up an authority, and adding and revoking the clients that it vouches for."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from axlr.auth import pki
from axlr.config.faults import ConfigError, quote
from axlr.config.principals import (
    ROLES,
    Principal,
    normal_digest,
    prefix_faults,
    principal_id_fault,
    read_principals,
    write_principals,
)
from axlr.system import private

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

# A name becomes a file's name and a certificate's common name.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}")
_HOST = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*")


@dataclass(frozen=True, slots=True)
class IssuedIdentity:
    cert_file: Path
    key_file: Path
    certificate_sha256: str


def init_authority(directory: Path, hosts: Sequence[str] = LOOPBACK_HOSTS) -> None:
    """Writes what is missing of ca.crt, ca.key, server.crt, server.key and principals.json, and replaces nothing.

    So a server certificate is renewed by removing it and running this again.
    """
    if faults := [
        f"host {quote(host)}: must be a DNS name or an IP address" for host in hosts if not _HOST.fullmatch(host)
    ]:
        raise ConfigError(faults)
    ca_files = directory / "ca.crt", directory / "ca.key"
    with _changing(directory):
        if not any(file.exists() for file in ca_files):
            pki.create_authority().save(*ca_files)
        if not (directory / "server.crt").exists():
            server = pki.issue_server(pki.load_key_pair(*ca_files), hosts or LOOPBACK_HOSTS)
            server.save(directory / "server.crt", directory / "server.key")
        if not (directory / "principals.json").exists():
            write_principals(directory / "principals.json", {})


def add_identity(
    name: str,
    roles: Collection[str],
    *,
    principals_file: Path,
    ca_file: Path,
    ca_key_file: Path,
    out_dir: Path,
    days: int = pki.LEAF_DAYS,
) -> IssuedIdentity:
    """Issues NAME.crt and NAME.key, and lists the certificate. A principal may have several."""
    _check_request(name, roles, days)
    client = pki.issue_client(pki.load_key_pair(ca_file, ca_key_file), name, days)
    issued = IssuedIdentity(out_dir / f"{name}.crt", out_dir / f"{name}.key", client.sha256)
    with _changing(principals_file.resolve().parent):
        principals = read_principals(principals_file) if principals_file.exists() else {}
        principals[client.sha256] = Principal(name, frozenset(roles))
        if faults := [f"{principals_file}: {cause}" for _, cause in prefix_faults(principals.values())]:
            raise ConfigError(faults)
        for file in (issued.cert_file, issued.key_file):
            if file.exists():
                raise ConfigError([f"{file}: exists already; remove it, or choose another name or folder"])
        private.make_folder(out_dir)
        try:
            client.save(issued.cert_file, issued.key_file)
            write_principals(principals_file, principals)
        except OSError:
            issued.cert_file.unlink(missing_ok=True)
            issued.key_file.unlink(missing_ok=True)
            raise
    return issued


def revoke_identity(name_or_sha256: str, *, principals_file: Path) -> dict[str, Principal]:
    """Unlists every certificate of a principal, or the one with that digest, and returns those entries."""
    read_principals(principals_file)  # Refuses a wrong path before its folder is made.
    with _changing(principals_file.resolve().parent):
        principals = read_principals(principals_file)
        revoked = {
            digest: principal
            for digest, principal in principals.items()
            if principal.principal_id == name_or_sha256 or digest == normal_digest(name_or_sha256)
        }
        if not revoked:
            raise ConfigError([f"{principals_file}: lists no principal or certificate {quote(name_or_sha256)}"])
        write_principals(principals_file, {key: value for key, value in principals.items() if key not in revoked})
    return revoked


def _check_request(name: str, roles: Collection[str], days: int) -> None:
    faults = [f"roles: {quote(role)} is not one of {', '.join(ROLES)}" for role in roles if role not in ROLES]
    if not roles:
        faults.append(f"roles: give at least one of {', '.join(ROLES)}")
    if not _NAME.fullmatch(name):
        faults.append("name: must be up to 64 letters, digits and _.@+-, starting with a letter or digit")
    elif cause := principal_id_fault(name):
        faults.append(f"name: {quote(name)} {cause}")
    if not 1 <= days <= pki.AUTHORITY_DAYS:
        faults.append(f"days: must be from 1 to {pki.AUTHORITY_DAYS}")
    if faults:
        raise ConfigError(faults)


@contextmanager
def _changing(directory: Path) -> Iterator[None]:
    """One change at a time, or a revocation could be lost. The lock is on the folder, since files are replaced."""
    try:
        private.make_folder(directory)
        with private.locked_folder(directory):
            yield
    except OSError as error:
        raise ConfigError([f"{error.filename or directory}: cannot be written: {error.strerror}"]) from None
