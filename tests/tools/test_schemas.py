import json

import pytest

from axlr.tools.schemas import compile_schema, object_schema


def test_a_fault_names_the_field_and_the_cause_and_stays_short():
    check = compile_schema(object_schema({"a": {"type": "array", "items": {"type": "integer"}}}, {}))
    assert check({"a": [2**64 - 1]}) is None
    assert check({"a": [1, "x" * 100_000]}) == 'arguments.a.1: the value is not of type "integer"'
    assert check({}) == 'arguments: "a" is a required property'
    assert len(check({"a": [], "x" * 100_000: 1})) < 500


def test_recursive_and_draft_07_schemas_work():
    tree = {"$defs": {"n": {"type": "object", "properties": {"c": {"$ref": "#/$defs/n"}}}}, "$ref": "#/$defs/n"}
    assert compile_schema(tree)({"c": {"c": {}}}) is None
    assert compile_schema(tree)({"c": {"c": 1}}).startswith("arguments.c.c:")
    old = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"items": [{"type": "string"}]}}}
    assert compile_schema(old)({"a": [1]}).startswith("arguments.a.0:")


@pytest.mark.parametrize(
    "schema", [{"type": "thing"}, {"properties": {"a": {"$ref": "#/$defs/gone"}}}, {"pattern": "("}]
)
def test_a_broken_schema_is_refused(schema):
    with pytest.raises(ValueError, match=r"\w"):
        compile_schema(schema)


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps({"type": "object"}))
    with pytest.raises(ValueError, match="not fetched"):
        compile_schema({"$ref": (tmp_path / "schema.json").as_uri()})
