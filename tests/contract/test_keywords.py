"""Whatever keyword the contract uses, it generates, and a value that breaks it gets a message that says how."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx2
import pytest

from axlr.transports.schema_errors import explain, validator_for
from codegen.spec import CHECKOUT
from tests.support.deployment import AXLR_SERVE

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
LIST, MAP = {"type": "array"}, {"type": "object"}


def tagged(tag, field):
    return MAP | {"properties": {"kind": TEXT | {"const": tag}, field: TEXT}, "required": ["kind", field]}


PART = {"oneOf": [tagged("text", "text"), tagged("image", "data")]}
EITHER = MAP | {"properties": {"a": WHOLE, "b": WHOLE}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
CONDITIONAL = MAP | {"if": {"required": ["a"]}, "then": {"required": ["b"]}, "else": {"required": ["c"]}}
# A schema, a value that fits it, one that does not, and the message for the field x.
CASES = [
    (TEXT | {"minLength": 3}, "abc", "ab", "x must be at least 3 characters long"),
    (TEXT | {"minLength": 1}, "a", "", "x must not be empty"),
    (TEXT | {"pattern": "^a{2}$"}, "aa", "b", "x must match the pattern ^a{2}$"),
    (TEXT | {"format": "date"}, "2030-01-31", "2030-02-31", "x must have the format date"),
    (TEXT | {"not": {"const": "a"}}, "b", "a", 'x must not fit {"const":"a"}'),
    ({"const": 1}, 1, 2, "x must be 1"),
    ({"enum": [1, "a", None]}, "a", 2, "x must be one of 1, a, null"),
    (WHOLE | {"enum": [1, 2]}, 1, 3, "x must be one of 1, 2"),
    (WHOLE | {"exclusiveMinimum": 0}, 1, 0, "x must be more than 0"),
    ({"type": "number", "exclusiveMaximum": 1}, 0.5, 1, "x must be less than 1"),
    (WHOLE | {"multipleOf": 5}, 10, 7, "x must be a multiple of 5"),
    ({"allOf": [WHOLE, {"maximum": 3}]}, 3, 4, "x must be at most 3"),
    (LIST | {"items": TEXT, "maxItems": 2}, ["a"], ["a"] * 3, "x must have at most 2 items"),
    (LIST | {"items": TEXT, "maxItems": 2}, [], [0] * 90_000, "x must have at most 2 items"),
    (LIST | {"items": TEXT}, ["a"], [0] * 90_000, "x does not fit its schema"),
    (LIST | {"items": TEXT}, ["a"], ["a", 0], "x.1 must be of type string"),
    (LIST | {"minItems": 2}, [1, 2], [1], "x must have at least 2 items"),
    (LIST | {"uniqueItems": True}, [1, 2], [1, 1], "x must not repeat an item"),
    (LIST | {"contains": TEXT}, [1, "a"], [1], 'x must have an item that fits {"type":"string"}'),
    (LIST | {"contains": TEXT, "minContains": 2}, ["a", "b"], ["a"], "at least 2 items that fit"),
    (LIST | {"contains": TEXT, "maxContains": 1}, ["a"], ["a", "b"], "at most 1 items that fit"),
    (LIST | {"prefixItems": [TEXT, WHOLE], "items": False}, ["a"], ["a", 1, 2], "x.2 is not allowed"),
    (LIST | {"prefixItems": [TEXT], "unevaluatedItems": False}, ["a"], ["a", 1], "x has more items than"),
    (MAP | {"maxProperties": 1}, {"a": 1}, {"a": 1, "b": 2}, "x must have at most 1 fields"),
    (MAP | {"minProperties": 2}, {"a": 1, "b": 2}, {}, "x must have at least 2 fields"),
    (MAP | {"propertyNames": {"maxLength": 2}}, {"a": 1}, {"abc": 1}, "each name in x must be at most 2 characters"),
    (MAP | {"additionalProperties": TEXT}, {"a": "b"}, {"\n": 1}, 'x."\\n" must be of type string'),
    (MAP | {"patternProperties": {"^a": TEXT}, "additionalProperties": False}, {"ab": ""}, {"b": ""}, 'field "x.b"'),
    (MAP | {"dependentRequired": {"a": ["b"]}}, {"b": 1}, {"a": 1}, "x.b is required"),
    (MAP | {"dependentSchemas": {"a": {"required": ["b"]}}}, {}, {"a": 1}, "x.b is required"),
    (CONDITIONAL, {"c": 1}, {"a": 1}, "x.b is required"),
    ({"oneOf": [TEXT, WHOLE]}, 1, [], "x must be of type string, or x must be of type integer"),
    ({"anyOf": [{"type": "null"}, WHOLE | {"minimum": 1}]}, 1, 0, "x must be at least 1"),
    (PART, {"kind": "image", "data": ""}, {"kind": "image"}, "x.data is required"),
    (EITHER, {"a": 1}, {}, "x.a is required, or x.b is required"),
    (EITHER, {"b": 1}, {"a": 1, "b": 1}, "x fits several of its forms"),
]


@pytest.mark.parametrize(("schema", "good", "bad", "words"), CASES, ids=[case[3] for case in CASES])
def test_a_broken_keyword_is_a_400_that_names_the_field_and_the_rule(schema, good, bad, words):
    root = {"properties": {"x": schema}}
    validator = validator_for(root)
    assert validator.is_valid({"x": good})
    error = explain(root, validator, {"x": bad})
    assert error.status == 400
    assert words in error.message


def test_a_fields_code_covers_its_items():
    root = {"properties": {"x": LIST | {"items": TEXT | {"maxLength": 1}, "x-error": "invalid_prompt"}}}
    assert explain(root, validator_for(root), {"x": ["ab"]}).code == "invalid_prompt"


HANDLERS = """
from axlr_contract import models as api

async def echo(command, request: api.Echo):
    return api.Echoed(given=request.model_dump(exclude_unset=True))

async def find(command, request: api.Find):
    return api.Echoed(given=request.model_dump(exclude_unset=True))
"""


def add_verb(parity, name, route, arguments):
    parity["$defs"][name] = MAP | {"additionalProperties": False} | arguments
    parity["x-verbs"][name] = {
        "description": "Return the arguments.",
        "rest": {"route": route, "summary": name, "tag": "server"},
        "operationId": name.lower(),
        "mcp": f"axlr_{name.lower()}",
        "roles": [],
        "effect": "reads",
        "arguments": {"$ref": f"#/$defs/{name}"},
        "status": 200,
        "result": {"$ref": "#/$defs/Echoed"},
    }


@pytest.mark.slow
def test_a_verb_with_every_keyword_is_served_after_edits_to_two_files(tmp_path, deploy):
    checkout = tmp_path / "checkout"
    for folder in ("spec", "codegen", "handlers"):
        shutil.copytree(CHECKOUT / folder, checkout / folder)
    for file in ("codegen.sh", "pyproject.toml"):
        shutil.copy(CHECKOUT / file, checkout)
    parity = json.loads((checkout / "spec/parity.schema.json").read_text())
    fields = {f"x{number}": case[0] for number, case in enumerate(CASES)}
    fields |= {"description": TEXT, "pattern": TEXT, "budget": {"$ref": "#/$defs/Budget"}}
    parity["$defs"]["Echoed"] = MAP | {"properties": {"given": MAP}, "required": ["given"]}
    add_verb(parity, "Echo", "POST /v1/echo/{n}", {"properties": fields | {"n": WHOLE}, "required": ["n"]})
    query = {"tag": LIST | {"items": WHOLE}, "score": {"type": "number"}, "mode": {"enum": ["a"]}}
    add_verb(parity, "Find", "GET /v1/find", {"properties": query})
    (checkout / "spec/parity.schema.json").write_text(json.dumps(parity))
    (checkout / "handlers/axlr/verbs/added.py").write_text(HANDLERS)
    subprocess.run([checkout / "codegen.sh"], env=os.environ | {"PYTHON": sys.executable}, cwd=checkout, check=True)

    server = deploy(start=False)
    server.command = ["env", f"PYTHONPATH={checkout}/handlers:{checkout}/generated", AXLR_SERVE]
    with httpx2.Client(base_url=server.start().url, verify=server.ssl_context(), trust_env=False) as http:
        good = {f"x{number}": case[1] for number, case in enumerate(CASES)}
        good |= {"description": "a", "pattern": "b", "budget": {"max_total_tokens": 1}}
        assert http.post("/v1/echo/7", json=good).json() == {"given": good | {"n": 7}}
        for number, (_, _, bad, words) in enumerate(CASES):
            error = http.post("/v1/echo/7", json={f"x{number}": bad}).json()["error"]
            assert re.sub(r"\bx\b", f"x{number}", words) in error["message"]
        found = http.get("/v1/find?tag=1&tag=2&score=0.5&mode=a").json()
        assert found == {"given": {"tag": [1, 2], "score": 0.5, "mode": "a"}}
        assert {"/v1/echo/{n}", "/v1/operations/Echo"} <= http.get("/v1/openapi.json").json()["paths"].keys()
