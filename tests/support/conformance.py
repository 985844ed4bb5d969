"""Checks exchanges against the bundled OpenAPI document, with openapi-core."""

import json
from functools import cache, lru_cache
from importlib.resources import files
from types import SimpleNamespace

import httpx2
from jsonschema_path import SchemaPath
from openapi_core import Config, OpenAPI
from openapi_core.casting.schemas import SchemaCastersFactory, oas31_types_caster
from openapi_core.security.factories import SecurityProviderFactory
from openapi_core.security.providers import BaseProvider
from openapi_core.templating.paths import APICallPathFinder
from openapi_core.templating.paths.exceptions import PathError
from openapi_core.testing import MockRequest, MockResponse
from openapi_core.validation.schemas import oas31_schema_validators_factory

# openapi-core would find the route and build the validators anew each time, which takes longer than the checks.
_VALIDATORS = SimpleNamespace(create=cache(oas31_schema_validators_factory.create))


@cache
def _path_finder(spec, base_url):
    return SimpleNamespace(find=lru_cache(APICallPathFinder(spec, base_url).find))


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
    config = Config(
        spec_validator_cls=None,  # a test of its own validates the document
        path_finder_cls=_path_finder,
        schema_validators_factory=_VALIDATORS,
        schema_casters_factory=SchemaCastersFactory(_VALIDATORS, oas31_types_caster),
    )
    return OpenAPI(SchemaPath.from_dict(document(), resolved_cache_maxsize=100_000), config)


def check_schema(name, value):
    """Check `value` against one of the document's named schemas."""
    spec = _openapi().spec
    _VALIDATORS.create(spec, spec / "components" / "schemas" / name).validate(value)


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
