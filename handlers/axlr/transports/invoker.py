"""From a caller's request to its verb and back: the steps that every transport takes."""

from dataclasses import replace

from axlr.auth.authenticator import Authenticator
from axlr.core.caller import Caller
from axlr.core.values import Json
from axlr.store.idempotency import Used
from axlr.transports.envelope import Envelope, error_envelope
from axlr.transports.validation import parse, usable_request_id, validate
from axlr.verbs.dispatch import earlier_use, invoke
from axlr.verbs.service import Service
from axlr.verbs.types import Listener, VerbReply
from axlr_contract.verbs import Verb


class Invoker:
    def __init__(self, service: Service, authenticator: Authenticator) -> None:
        self._service = service
        self.authenticator = authenticator

    async def run(
        self,
        verb: Verb,
        caller: Caller,
        arguments: Json,
        key: str | None,
        listener: Listener | None,
        *,
        counts: bool = True,
    ) -> VerbReply:
        """The caller had the verb's role when the headers came, and the arguments are valid.

        Only a request that `counts` is held to the caller's rate.
        """
        # The body may have come a minute after the headers.
        self.authenticator.confirm(caller)
        if verb.streams or listener:
            return await self.authenticator.until_revoked(
                caller, lambda: invoke(self._service, verb, caller, arguments, key, listener, counts=counts)
            )
        return await invoke(self._service, verb, caller, arguments, key, counts=counts)

    async def earlier_use(self, caller: Caller, key: str) -> Used | None:
        return await earlier_use(self._service, caller, key)

    async def answer(
        self,
        verb: Verb,
        caller: Caller,
        request: Json | bytes,
        *,
        key: str | None = None,
        listener: Listener | None = None,
    ) -> Envelope:
        """Runs a request of operations, MCP or gRPC. Its own id and key win over those that came in headers."""
        try:
            try:
                fields = parse(request) if isinstance(request, bytes) else request
                if request_id := usable_request_id(fields.get("request_id")):
                    caller = replace(caller, request_id=request_id)
            finally:
                # As on REST, a missing role is reported before a bad body.
                caller.require(verb.roles)
            if key is not None:
                fields.setdefault("idempotency_key", key)
            reply = await self.run(verb, caller, *validate(verb, fields), listener)
        except Exception as error:
            return error_envelope(error, caller.request_id, verb.name)
        return Envelope(reply.status, caller.request_id, reply.body)
