"""connexion's routing and validation middleware, set up with our document and validators.

The operation classes, the absent URI parser and the single router are for speed: each skips work that connexion would
repeat for every request.
"""

from importlib.resources import files
from typing import Any

import msgspec
from connexion.middleware.abstract import ROUTING_CONTEXT
from connexion.middleware.request_validation import (
    RequestValidationAPI,
    RequestValidationMiddleware,
    RequestValidationOperation,
)
from connexion.middleware.routing import RoutingMiddleware
from connexion.operations.abstract import AbstractOperation
from connexion.operations.openapi import OpenAPIOperation
from connexion.resolver import Resolver
from connexion.spec import OpenAPISpecification
from starlette.types import Receive, Scope, Send

from axlr.core.values import Json

# Routes are tried in turn. The first two carry every verb, and the others are those of a turn.
_BUSIEST = {
    ("/v1/operations/{verb}", "POST"),
    ("/mcp", "POST"),
    ("/v1/prompt", "POST"),
    ("/v1/sessions", "POST"),
    ("/v1/sessions/{session_id}/turns", "POST"),
    ("/v1/sessions/{session_id}/events", "GET"),
    ("/v1/sessions/{session_id}/approvals/{call_id}", "POST"),
}


class _JsonOperation(OpenAPIOperation):
    def body_definition(self, content_type: str | None = None) -> Json:
        """Every body is JSON. connexion would match media types by glob, four times for each request."""
        body: Json = self.request_body
        return body["content"]["application/json"] if body else {}


class _OpenApi31(OpenAPISpecification):
    operation_cls = _JsonOperation
    # connexion's meta-schema is that of 3.0. The tests validate the document against 3.1.
    openapi_schema: Json = {}  # noqa: RUF012


class _JsonValidation(RequestValidationOperation):
    """`HttpExchange.read` has checked that a body is JSON in UTF-8."""

    def extract_content_type(self, headers: list[tuple[bytes, bytes]]) -> tuple[str, str]:
        return "application/json", "utf-8"

    def validate_mime_type(self, mime_type: str) -> None:
        pass


class _ValidationApi(RequestValidationAPI):
    def make_operation(self, operation: AbstractOperation) -> RequestValidationOperation:
        return _JsonValidation(self.next_app, operation=operation, validator_map=self.validator_map)


class _Validation(RequestValidationMiddleware):
    api_cls = _ValidationApi


def _no_parser(*_: object) -> None:
    """connexion builds two URI parsers for each request, and only its own validators use them."""


async def _routed(scope: Scope, receive: Receive, send: Send) -> None:
    scope["routed"].append(scope)


async def _validated(scope: Scope, receive: Receive, send: Send) -> None:
    pass


class ConnexionStack:
    """`route` and `validate` return before the verb runs, so that a stream does not wake through their frames."""

    def __init__(self, *, parameters: type, body: type) -> None:
        document = msgspec.json.decode(files("axlr_contract").joinpath("routes.json").read_bytes())
        self.operations: dict[str, Json] = {
            operation["operationId"]: operation for path in document["paths"].values() for operation in path.values()
        }
        specification = _OpenApi31(document)  # type: ignore[no-untyped-call]
        # No function is looked up by operationId: the verb table says what runs.
        resolver = Resolver(lambda _: _validated)
        self.validate = _Validation(_validated)
        # The validators that connexion ships are Draft 4, and accept duplicate keys and NaN.
        validators = {"parameter": parameters, "body": {"application/json": body}}
        self.validate.add_api(specification, resolver=resolver, validator_map=validators, uri_parser_class=_no_parser)
        self._routing = RoutingMiddleware(_routed)
        self._routing.add_api(specification, resolver=resolver)
        mount: Any = self._routing.router.routes[0]
        # There is one API, at the root, so the router that picks among APIs is skipped.
        self._routing.router = mount.app
        self._routing.router.redirect_slashes = False
        self._routes = mount.routes
        self._routes.sort(key=lambda route: (route.path, *route.methods - {"HEAD"}) not in _BUSIEST)
        for route in self._routes:
            # Starlette adds HEAD to every GET, which would run a verb or hold a stream open for no reply.
            route.methods.discard("HEAD")

    async def route(self, scope: Scope, receive: Receive, send: Send) -> tuple[str | None, Scope]:
        """The operation's id, or None if no route matches, and the scope as `validate` needs it."""
        routed: list[Scope] = []
        scope["routed"] = routed
        await self._routing(scope, receive, send)
        scope = routed.pop()
        return scope["extensions"][ROUTING_CONTEXT]["operation_id"], scope

    def methods_at(self, path: str) -> list[str]:
        return sorted(method for route in self._routes if route.path_regex.match(path) for method in route.methods)
