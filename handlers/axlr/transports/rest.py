"""A verb's REST route: its arguments gathered from the URL, headers and body, and its reply as JSON or as events."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

from starlette.types import Receive, Scope

from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.schema_errors import quoted
from axlr.transports.validation import parse, validate
from axlr.verbs.types import Listener
from axlr_contract.verbs import Verb

_is_integer = re.compile(r"-?[0-9]{1,30}").fullmatch
_is_number = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?").fullmatch
_BOOLEANS = {"true": True, "false": False}


class _Parameter:
    def __init__(self, schema: Json) -> None:
        self.repeats = "array" in _types(schema)
        self.error = schema.get("x-error", "invalid_filter")
        self._types = _types(schema.get("items", {}) if self.repeats else schema)

    def typed(self, text: str) -> Any:
        """Text that is not of the schema's type stays text, for the schema to refuse."""
        if self._types & {"integer", "number"} and _is_integer(text):
            return int(text)
        if "number" in self._types and _is_number(text):
            return float(text)
        return _BOOLEANS.get(text.lower(), text) if "boolean" in self._types else text


@dataclass(frozen=True, slots=True)
class RestRoute:
    verb: Verb
    query: dict[str, _Parameter]
    has_body: bool

    @classmethod
    def of(cls, verb: Verb, operation: Json) -> "RestRoute":
        declared = operation.get("parameters", ())
        query = {each["name"]: _Parameter(each["schema"]) for each in declared if each["in"] == "query"}
        return cls(verb, query, "requestBody" in operation)

    @property
    def follows(self) -> bool:
        """It answers only with events, and goes on until the client or `follow=false` says otherwise."""
        return "follow" in self.query


@dataclass(slots=True)
class RestRequest:
    """Travels through connexion as `scope["rest"]`, and is filled in by the two validators."""

    route: RestRoute
    exchange: HttpExchange
    caller: Caller
    body: bytes
    arguments: Json = field(default_factory=dict)
    key: str | None = None
    until: Literal["reply", "settled", "closed"] = "reply"

    def validate(self, body_fields: Json) -> None:
        body = parse(self.body)
        if unknown := body.keys() - body_fields.keys():
            raise ApiError("invalid_json", f"unknown field {quoted(min(unknown))}")
        self.arguments, self.key = validate(self.route.verb, body | self.arguments)

    async def answer(self, invoker: Invoker) -> None:
        exchange, verb = self.exchange, self.route.verb
        listener = None
        if verb.streams or (verb.streams_on_rest and exchange.accepts_events):
            exchange.cancel_on_hangup()
            if exchange.accepts_events:
                listener = Listener(exchange.send_events, self.until, takes_reply=False)
            elif self.route.follows:
                raise ApiError("invalid_accept", "Accept must name text/event-stream")
        reply = await invoker.run(verb, self.caller, self.arguments, self.key, listener)
        await (exchange.end_events() if listener else exchange.reply(*reply))


class ParameterValidator:
    """connexion's "parameter" validator. Where a body follows, the schema is applied once that is parsed too."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def validate(self, scope: Scope) -> None:
        request: RestRequest = scope["rest"]
        route, exchange, arguments = request.route, request.exchange, request.arguments
        for name, value in scope["path_params"].items():
            arguments[name] = unquote(value) if isinstance(value, str) else value  # The router converts numbers.
        if scope["query_string"]:
            arguments.update(_query(scope["query_string"], route.query))
        if (key := exchange.header("idempotency-key")) is not None:
            arguments["idempotency_key"] = key
        if route.follows:
            follow = arguments.pop("follow", True)
            if not isinstance(follow, bool):
                raise ApiError("invalid_filter", "follow must be true or false")
            request.until = "closed" if follow else "settled"
            if last_seen := exchange.header("last-event-id"):
                arguments.setdefault("after", route.query["after"].typed(last_seen))
        if not route.has_body:
            request.validate({})


class BodyValidator:
    """connexion's validator for application/json."""

    def __init__(self, *, schema: Json, **_: object) -> None:
        self._fields = schema.get("properties", {})

    async def wrap_receive(self, receive: Receive, *, scope: Scope) -> tuple[Receive, Scope]:
        scope["rest"].validate(self._fields)
        return receive, scope


def _query(query: bytes, parameters: dict[str, _Parameter]) -> Json:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise ApiError("invalid_filter", "the query is not UTF-8") from None
    values: Json = {}
    for name, text in pairs:
        if not (parameter := parameters.get(name)):
            raise ApiError("invalid_filter", f"unknown query parameter {quoted(name)}")
        if parameter.repeats:
            values.setdefault(name, []).append(parameter.typed(text))
        elif name in values:
            raise ApiError(parameter.error, f"{name} is given more than once")
        else:
            values[name] = parameter.typed(text)
    return values


def _types(schema: Json) -> set[str]:
    own = schema.get("type", [])
    branches = schema.get("anyOf") or schema.get("oneOf") or []
    return set([own] if isinstance(own, str) else own).union(*map(_types, branches))
