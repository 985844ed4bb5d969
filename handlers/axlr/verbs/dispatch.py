"""From a verb and its validated arguments to its handler.

A handler is declared by its signature, in any module of this package: it has the verb's name in snake case, and its
parameter `request` has the verb's model as its type. Any other function is a helper, whatever its name.
"""

import hashlib
import inspect
import logging
import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from msgspec import json
from pydantic import BaseModel

from axlr import verbs
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.runner import limits
from axlr.store.database import StorageError
from axlr.store.idempotency import Key, Used
from axlr.verbs.client_calls import require_claim_holds
from axlr.verbs.command import VerbRequest
from axlr.verbs.service import Service
from axlr.verbs.streams import decide_and_follow
from axlr.verbs.types import DerivedKey, Listener, VerbReply
from axlr_contract import models as api
from axlr_contract.verbs import VERBS, Verb

log = logging.getLogger(__name__)

PROBES = ("Liveness", "Readiness")


def find_handler(verb: Verb, modules: Sequence[ModuleType]) -> Callable[..., Any]:
    found = [
        function
        for module in modules
        if inspect.isfunction(function := getattr(module, verb.function, None))
        and function.__module__ == module.__name__
        and inspect.get_annotations(function, eval_str=True).get("request") is getattr(api, verb.name)
    ]
    if len(found) != 1:
        raise LookupError(
            f"the verb {verb.name} needs one handler in {verbs.__name__}, a function {verb.function} with "
            f"`request: api.{verb.name}`, and has {' and '.join(each.__module__ for each in found) or 'none'}"
        )
    return found[0]


_MODULES = [
    import_module(module.name)
    for module in pkgutil.iter_modules(verbs.__path__, f"{verbs.__name__}.")
    if module.name != __name__
]
HANDLERS = {verb.name: find_handler(verb, _MODULES) for verb in VERBS.values()}


async def invoke(
    service: Service,
    verb: Verb,
    caller: Caller,
    arguments: Json,
    key: str | None = None,
    listener: Listener | None = None,
    *,
    counts: bool = True,
) -> VerbReply:
    """The caller has the verb's role and the arguments fit its schema. Raises only `ApiError`; safe to cancel."""
    if service.stopping and verb.name not in PROBES:
        raise ApiError("server_stopping", "the server is stopping")
    try:
        if service.config.limits.requests_per_minute and counts and verb.name not in PROBES:
            await limits.count_request(service.components, service.rates, caller.principal_id)
        request = getattr(api, verb.name).model_validate(arguments)
        if verb.shorthand_for:
            request, verb = HANDLERS[verb.name](request), VERBS[verb.shorthand_for]
        handler = HANDLERS[verb.name]
        incoming = VerbRequest(service, caller, _key(caller, verb, request, key), listener)
        if verb.streams:
            return VerbReply(verb.status, await handler(incoming, request))
        if listener:
            await decide_and_follow(incoming, lambda command: handler(command, request))
            return VerbReply(verb.status, None)
        body = await incoming.once(lambda command: handler(command, request))
        if incoming.repeated and isinstance(request, api.ClaimToolCall):
            await require_claim_holds(service, request)
        return VerbReply(verb.status, body)
    except StorageError as error:
        log.error("storage failed", extra={"request_id": caller.request_id, "cause": str(error)})
        raise ApiError("storage_error", service.config.redact(f"the store failed: {error}")) from None
    except ApiError:
        raise
    except Exception:
        log.exception("a verb broke", extra={"request_id": caller.request_id, "verb": verb.name})
        raise ApiError("internal_error", "the request broke; the server's log has the cause") from None


async def earlier_use(service: Service, caller: Caller, key: str) -> Used | None:
    """Of a derived key, by whichever request."""
    return await Key(caller.principal_id, key, b"").earlier_use(service.database, by_any_request=True)


def _key(caller: Caller, verb: Verb, request: BaseModel, key: str | None) -> Key | None:
    """The verb stands for the REST method and route, so the fingerprint is the same on every transport."""
    if key is None or verb.idempotency is None:
        return None
    if isinstance(key, DerivedKey):
        return Key(caller.principal_id, str(key), key.fingerprint)
    canonical = json.encode(
        [verb.name, request.model_dump(exclude_unset=True), sorted(request.model_fields_set)], order="sorted"
    )
    fields = getattr(api, verb.result).model_fields if verb.result else ()
    return Key(caller.principal_id, key, hashlib.sha256(canonical).digest(), fields)
