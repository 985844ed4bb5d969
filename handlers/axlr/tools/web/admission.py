"""The rules' verdict on every URL and address that one call of `web_read` is about to touch."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import ip_address

from axlr.tools.rules import Rules
from axlr.tools.types import Invocation
from axlr.tools.web.addresses import Address, Network, destination, is_reachable
from axlr.tools.web.errors import WebError
from axlr.tools.web.urls import Url

TOOL_NAME = "web_read"

Resolver = Callable[[str], Awaitable[Sequence[str]]]


async def system_resolver(host: str) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


def url_fields(url: Url) -> dict[str, object]:
    return {"url": str(url), "host": url.host}


class Admission:
    def __init__(
        self, rules: Rules, allow_networks: Sequence[Network], resolver: Resolver, invocation: Invocation
    ) -> None:
        self._rules = rules
        self._allow_networks = allow_networks
        self._resolver = resolver
        self._invocation = invocation
        self._resolved: dict[str, list[Address]] = {}

    async def admit(self, url: Url, source: str) -> list[Address]:
        """Gives the addresses that the request may go to. `source` says where the URL came from."""
        refusal = self._refusal(url)
        self._record("url", refusal, f"{source} {url}")
        if refusal:
            raise WebError("permission_denied", f"the {source} URL may not be read")
        admitted = []
        for address in await self._addresses(url.host):
            refusal = self._address_refusal(url, address)
            self._record("address", refusal, f"{url.host} {address}")
            if not refusal:
                admitted.append(address)
        if not admitted:
            raise WebError("permission_denied", f"the {source} URL may not be read")
        return admitted

    def _refusal(self, url: Url) -> str | None:
        if url.has_userinfo:
            return "it holds credentials"
        if self._judge(url, url=url.readings()) == "reject":
            return "a rule rejects it"
        if self._invocation.by_policy and self._judge(url) != "allow":
            return "no rule allows it, and no person approved the call"
        return None

    def _address_refusal(self, url: Url, address: Address) -> str | None:
        if self._judge(url, address=[str(address), str(destination(address))]) == "reject":
            return "a rule rejects it"
        return None if is_reachable(address, self._allow_networks) else "it is not public"

    def _judge(self, url: Url, /, **fields: list[str]) -> str:
        return self._rules.judge(TOOL_NAME, {**self._invocation.arguments, **url_fields(url), **fields})

    def _record(self, subject: str, refusal: str | None, detail: str) -> None:
        if refusal:
            self._invocation.audit(f"web.{subject}_refused", f"{detail}: {refusal}")
        else:
            self._invocation.audit(f"web.{subject}_admitted", detail)

    async def _addresses(self, host: str) -> list[Address]:
        """A name is resolved once in a call, so a second answer cannot differ from the one that was judged."""
        if host not in self._resolved:
            try:
                self._resolved[host] = [ip_address(host)]
            except ValueError:
                self._resolved[host] = await self._look_up(host)
        if not self._resolved[host]:
            raise WebError("fetch_failed", f"the name {host} does not resolve")
        return self._resolved[host]

    async def _look_up(self, host: str) -> list[Address]:
        try:
            return [ip_address(answer) for answer in dict.fromkeys(await self._resolver(host))]
        except OSError:
            return []
