"""The documents and models that clients are built from."""

import json

import jsonschema
from openapi_spec_validator import OpenAPIV31SpecValidator

from axlr_contract import models
from axlr_contract.verbs import VERBS
from codegen.spec import load, values_of
from tests.support.conformance import document


def test_the_bundled_document_is_valid_openapi_3_1_and_self_contained():
    OpenAPIV31SpecValidator(document()).validate()
    schemas = {f"#/components/schemas/{name}" for name in document()["components"]["schemas"]}
    assert set(values_of("$ref", document())) == schemas


def test_every_verb_has_a_typed_path_ahead_of_the_templated_one():
    paths = [path.removeprefix("/v1/operations/") for path in document()["paths"] if "/operations/" in path]
    assert paths == [*VERBS, "{verb}"]


def test_the_parity_contract_means_the_same_before_and_after_it_is_flattened():
    spec = load()
    jsonschema.Draft202012Validator.check_schema(spec.parity)
    good = {"session_id": "0" * 32, "prompt": "hi", "expected_revision": 1}
    for schema in (spec.parity | spec.verbs["StartTurn"]["arguments"], spec.shape("StartTurn")):
        fits = jsonschema.Draft202012Validator(schema).is_valid
        assert [fits(each) for each in (good, good | {"x": 1}, good | {"prompt": " "}, {})] == [True, *[False] * 3]


def test_a_model_leaves_out_an_optional_none_and_keeps_a_required_one():
    info = models.Info(version="1", principal_id="p", roles=[], default_model=None)
    assert json.loads(info.model_dump_json()) == {
        "version": "1",
        "principal_id": "p",
        "roles": [],
        "default_model": None,
    }
