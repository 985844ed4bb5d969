"""Listeners' addresses."""

import ipaddress
import re

_ADDRESS = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|([\w.-]+)):([0-9]{1,5})", re.ASCII)


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match[3]) > 65535:
        raise ValueError(
            "must be host:port with a port up to 65535, such as 127.0.0.1:8443, 0.0.0.0:8443 or [::1]:8443"
        )
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def collide(one: tuple[str, int], other: tuple[str, int]) -> bool:
    """Whether two listeners would want the same socket. Port 0 never does."""
    hosts = {"127.0.0.1" if host.lower() == "localhost" else host.lower() for host in (one[0], other[0])}
    covered = "::" in hosts or ("0.0.0.0" in hosts and not any(":" in host for host in hosts))
    return one[1] == other[1] != 0 and (len(hosts) == 1 or covered)
