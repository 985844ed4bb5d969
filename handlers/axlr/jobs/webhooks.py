"""Webhooks: queued in the transaction of what they report, signed by the Standard Webhooks scheme, and retried."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
from msgspec import json
from standardwebhooks import Webhook

from axlr.config import ConfigError
from axlr.config.proxies import proxy_for
from axlr.core.delegation import relayed
from axlr.core.values import Json, timestamp
from axlr.core.work import Work
from axlr.store import deliveries
from axlr.store.database import ConflictError
from axlr.store.deliveries import Delivery
from axlr.store.retries import outlast_failures, repeat_on_store
from axlr.store.transaction import Store, Transaction
from axlr.version import __version__
from axlr_contract.config import WebhookConfig

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
MAX_PAUSE_SECONDS = 3600
MAX_ATTEMPTS = 84  # three days
AT_ONCE = 32

_ENVELOPE = ("session_id", "operation_id", "sequence", "revision")
_PAYLOAD = ("status", "call_id", "decision", "approver", "reason", "code")


def notices(work: Work, kinds: frozenset[str], console: str | None = None) -> Iterator[bytes]:
    """Ids and statuses only. A receiver that wants arguments or text asks the API, as a principal."""
    if not work.record and "approval.required" in kinds and (call := work.calls[0]).pending:
        data: Json = {"status": call.status, "call_ids": [work.id], "owner": work.owner}
        data |= _link(console, [work.id])
        yield json.encode(
            {
                "type": "approval.required",
                "timestamp": call.created_at if work.change.created else call.waiting_since,
                "data": data,
            }
        )
    for _, kind, encoded in work.change.events:
        if kind in kinds:
            event = json.decode(encoded)
            payload = event["payload"]
            data = {name: event[name] for name in _ENVELOPE} | {"owner": work.owner}
            data |= {name: payload[name] for name in _PAYLOAD if name in payload}
            if "pending" in payload:
                data["call_ids"] = [call.call_id for call in (*relayed(work.calls), *work.calls) if call.pending]
                data |= _link(console, data["call_ids"])
            elif "calls" in payload:
                data["call_ids"] = [call.call_id for call in work.calls if call.status == "awaiting_result"]
            yield json.encode({"type": kind, "timestamp": event["time"], "data": data})


def _link(console: str | None, call_ids: list[str]) -> Json:
    """The page of a call also shows the others that wait in its session. The link grants nothing."""
    return {"link": f"{console}#/calls/{call_ids[0]}"} if console and call_ids else {}


class Receiver:
    def __init__(
        self, store: Store, configs: list[WebhookConfig], index: int, proxy: str | None, console: str | None = None
    ) -> None:
        config = configs[index]
        try:
            self._signer = Webhook(config.secret)
        except (ValueError, RuntimeError):
            raise ConfigError([f"webhooks[{index}].secret: must be whsec_ followed by base64"]) from None
        self._key = deliveries.receiver_keys([each.url for each in configs])[index]
        self._name, self._url, self._kinds = f"webhooks[{index}]", config.url, frozenset(config.events)
        self._database, self._proxy = store.database, proxy_for(config.url, proxy)
        self._console = console

    async def deliver(self) -> None:
        """For ever. Each receiver has its own task, so a slow one delays no other."""
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            headers={"User-Agent": f"axlr/{__version__}", "Content-Type": "application/json"},
            proxy=self._proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as http:

            async def deliver_due() -> bool:
                due = await deliveries.due(self._database, self._key, AT_ONCE)
                await asyncio.gather(*(self._attempt(http, delivery) for delivery in due))
                return len(due) == AT_ONCE

            await repeat_on_store(self._name, deliver_due)

    def enqueue(self, transaction: Transaction, work: Work) -> None:
        transaction.writes += [deliveries.add(self._key, body) for body in notices(work, self._kinds, self._console)]

    async def _attempt(self, http: aiohttp.ClientSession, delivery: Delivery) -> None:
        database, attempts = self._database, delivery.attempts + 1
        with suppress(ConflictError):
            if database.shared:  # keep other nodes off it for as long as the request may take
                delivery = await deliveries.postpone(database, delivery, attempts, timestamp(TIMEOUT_SECONDS + 1))
            fault = await self._post(http, delivery)
            if fault:
                facts = {"receiver": self._name, "webhook_id": delivery.id, "attempt": attempts, "cause": fault}
                log.warning("a webhook was given up" if attempts >= MAX_ATTEMPTS else "a webhook failed", extra=facts)
            again = bool(fault) and attempts < MAX_ATTEMPTS
            # During a storage failure the delivery would stay due, and be sent over and over.
            await outlast_failures(lambda: self._record(delivery, attempts, again=again), self._name)

    async def _record(self, delivery: Delivery, attempts: int, *, again: bool) -> None:
        if again:
            pause = min(2 ** (attempts - 1), MAX_PAUSE_SECONDS)
            await deliveries.postpone(self._database, delivery, attempts, timestamp(pause))
        else:
            await deliveries.drop(self._database, delivery)

    async def _post(self, http: aiohttp.ClientSession, delivery: Delivery) -> str | None:
        now = datetime.now(UTC)
        headers = {
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery.id, now, delivery.body.decode()),
        }
        try:
            async with http.post(self._url, data=delivery.body, headers=headers, allow_redirects=False) as response:
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__  # its text may hold the URL, and the URL a token
