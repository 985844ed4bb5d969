"""Checks exchanges against the bundled OpenAPI document, with openapi-core."""

import json
from functools import cache
from importlib.resources import files

import httpx2
from openapi_core import Config, OpenAPI
from openapi_core.security.factories import SecurityProviderFactory
from openapi_core.security.providers import BaseProvider
from openapi_core.templating.paths.exceptions import PathError
from openapi_core.testing import MockRequest, MockResponse
from openapi_core.validation.schemas import oas31_schema_validators_factory


class _ClientCertificate(BaseProvider):
    """openapi-core has no provider for `mutualTLS`. The handshake has already proved it."""

    def __call__(self, parameters):
        return True


@cache
def document():
    return json.loads(files("axlr_contract").joinpath("openapi.json").read_bytes())


@cache
def _openapi():
    SecurityProviderFactory.PROVIDERS["mutualTLS"] = _ClientCertificate
    # A test of its own validates the document.
    return OpenAPI.from_dict(document(), config=Config(spec_validator_cls=None))


@cache
def _validator(name):
    spec = _openapi().spec
    return oas31_schema_validators_factory.create(spec, spec / "components" / "schemas" / name)


def check_schema(name, value):
    """Check `value` against one of the document's named schemas."""
    _validator(name).validate(value)


@cache
def _event_schemas():
    schemas = document()["components"]["schemas"]
    names = (branch["$ref"].rpartition("/")[2] for branch in schemas["Event"]["oneOf"])
    return {schemas[name]["properties"]["type"]["const"]: name for name in names}


def check_event(event):
    """Against its own branch of `Event`: trying every branch takes ten times as long."""
    check_schema(_event_schemas()[event["type"]], event)


def check_exchange(response):
    """Every reply must fit the document, and so must every request that the server accepted.

    The body of an event stream is left to `check_event`, an event at a time.
    """
    sent = response.request
    body = sent.content if isinstance(sent.stream, httpx2.ByteStream) else None
    request = MockRequest(
        f"{sent.url.scheme}://{sent.url.netloc.decode()}",
        sent.method,
        sent.url.path,
        args=sent.url.params.multi_items(),
        headers=dict(sent.headers),
        data=body,
        content_type=sent.headers.get("content-type", "").lower(),
    )
    if response.is_success and body is not None:
        _openapi().validate_request(request)
    content_type = response.headers.get("content-type", "").lower()
    if content_type.startswith("text/event-stream"):
        return
    try:
        _openapi().validate_response(
            request, MockResponse(response.content, response.status_code, dict(response.headers), content_type)
        )
    except PathError:
        assert response.is_error, f"{sent.method} {sent.url.path} is served, but is not in the document"
        check_schema("ErrorBody", response.json())
