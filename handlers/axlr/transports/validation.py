"""The one check that every request passes, whatever carried it: strict JSON, its limits, and the verb's schema."""

import math
import re
from functools import cache
from importlib.resources import files
from typing import Any

import jiter
import jsonschema_rs
import msgspec

from axlr.core.errors import ApiError
from axlr.core.values import MAX_DEPTH, Json, too_deep
from axlr_contract.errors import STATUS
from axlr_contract.verbs import Verb

MAX_BODY_BYTES = 4 * 1024 * 1024

BOM = b"\xef\xbb\xbf"
_TOO_DEEP = f"the request is nested more than {MAX_DEPTH} levels deep"
_CAUSES = {
    "minimum": "must be at least {minimum}",
    "maximum": "must be at most {maximum}",
    "minLength": "must not be empty",
    "maxLength": "must be at most {maxLength} characters long",
    "pattern": "must be {x-expected}",
}
_is_request_id = re.compile(r"[!-~]{1,128}").fullmatch


@cache
def request_schemas() -> dict[str, Json]:
    """For each verb, a self-contained schema of its arguments with `idempotency_key` and `request_id`."""
    return msgspec.json.decode(files("axlr_contract").joinpath("requests.json").read_bytes(), type=dict[str, Json])


@cache
def _validator(verb: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(request_schemas()[verb])


def too_large() -> ApiError:
    return ApiError("body_too_large", f"the request is larger than {MAX_BODY_BYTES // 2**20} MiB")


def usable_request_id(given: object) -> str | None:
    return given if isinstance(given, str) and _is_request_id(given) else None


def quoted(name: str) -> str:
    """A caller's own text, made short and plain enough for a message."""
    return msgspec.json.encode(name if len(name) <= 80 else f"{name[:80]}...").decode()


def parse(data: bytes) -> Json:
    """A JSON object. No bytes mean an empty one."""
    if not data:
        return {}
    try:
        value = jiter.from_json(
            data.removeprefix(BOM), allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        cause = str(error)
        message = _TOO_DEEP if cause.startswith("recursion") else f"the body is not strict UTF-8 JSON: {cause[:200]}"
        raise ApiError("invalid_json", message) from None
    if not isinstance(value, dict):
        raise ApiError("invalid_json", "the body must be a JSON object")
    return value


def validate(verb: Verb, request: Json) -> tuple[Json, str | None]:
    """Takes `request` apart into the verb's arguments and the idempotency key that it honours."""
    for name, value in request.items():
        if isinstance(value, dict | list | float):
            if too_deep(value, MAX_DEPTH - 1):
                raise ApiError("invalid_json", _TOO_DEEP)
            if _overflows(value):
                raise ApiError("invalid_json", f"{quoted(name)} holds a number that is out of range")
            if isinstance(value, float) and value.is_integer():
                # JSON Schema counts 2.0 as an integer, so it must also mean the same as 2.
                request[name] = int(value)
    validator = _validator(verb.name)
    if not validator.is_valid(request):
        schema = request_schemas()[verb.name]
        faults = (_explain(schema, error) for error in validator.iter_errors(request))
        # Which fault is reported must not depend on the order of the fields.
        raise min(faults, key=lambda fault: (fault.status, fault.code, fault.message))
    request.pop("request_id", None)
    key = request.pop("idempotency_key", None)
    return request, key if verb.idempotency else None


def _overflows(value: object) -> bool:
    """The parser refuses the word Infinity, but rounds 1e999 to it."""
    if isinstance(value, dict | list):
        return any(map(_overflows, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and math.isinf(value)


def _explain(root: Json, error: jsonschema_rs.ValidationError) -> ApiError:
    """Names the field and the cause. It never repeats a value, which may be huge or secret."""
    details: Json = error.kind.as_dict()
    keyword = error.schema_path[-1]
    if keyword == "anyOf":
        # The contract has anyOf only for "this or null", so the first branch holds the cause.
        return _explain(root, details["context"][0][0])
    schema: Any = root
    for step in error.schema_path[:-1]:
        schema = schema[int(step) if isinstance(schema, list) else step]
    prefix = "".join(f"{step}." for step in error.instance_path)

    if keyword == "additionalProperties":
        unexpected: Any = details.get("unexpected") or error.instance
        return ApiError("invalid_json", f"unknown field {quoted(prefix + min(unexpected))}")
    if keyword == "required":
        name = details["property"]
        code = schema["properties"][name].get("x-error")
        # Outside the body REST has a code of its own for what is missing. A path parameter cannot be missing there.
        if code == "invalid_idempotency_key":
            return ApiError(code, f"{name} (the Idempotency-Key header on REST) is required")
        return ApiError(code if code == "invalid_filter" else "invalid_json", f"{prefix}{name} is required")

    code = schema.get("x-error", "invalid_json")
    if keyword == "type" or (keyword == "enum" and not isinstance(error.instance, str)):
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        cause = f"must be of type {' or '.join(kinds)}"
        code = code if STATUS[code] == 400 else "invalid_json"
    elif keyword == "enum":
        cause = f"must be one of {', '.join(schema['enum'])}"
    else:
        cause = _CAUSES[str(keyword)].format_map(schema)
    return ApiError(code, f"{prefix[:-1]} {cause}")
