"""Writes the self-contained OpenAPI document that is served, and the parts of it that the server loads."""

from pathlib import Path

from codegen.output import PACKAGE, write_json
from codegen.spec import COMPONENTS, Json, Spec, load, name_of, reachable

TEMPLATED = "/v1/operations/{verb}"


def generate(root: Path) -> None:
    spec = load()
    write_json(root / PACKAGE / "openapi.json", bundle(spec))
    write_json(root / PACKAGE / "routes.json", _routes(spec))
    write_json(root / PACKAGE / "requests.json", {name: spec.request(name) for name in spec.verbs})


def bundle(spec: Spec) -> Json:
    written = spec.parity["$defs"] | spec.openapi["components"]["schemas"]
    named = {name for name, schema in written.items() if _deserves_name(spec.flatten(schema))}
    shapes = {name: spec.flatten(schema, named) for name, schema in written.items() if name in named}
    verbs = {verb["operationId"]: verb for verb in spec.verbs.values() if "shorthandFor" not in verb}

    paths: Json = {}
    for operation_id, route in spec.routes.items():
        if route.path == TEMPLATED:
            for name in spec.verbs:
                shapes |= _operation_shapes(spec, name, named)
                typed = _typed_operation(spec, name, route.operation)
                paths[TEMPLATED.format(verb=name)] = {"post": _finish(spec, typed, named)}
        operation = dict(route.operation)
        if operation_id in verbs:
            operation["description"] = _description(verbs[operation_id])
        if route.body and "unevaluatedProperties" in route.body:
            # An open definition that the route closes keeps its name, so that SDKs get a named type.
            shapes[name_of(route.body)] = spec.flatten(route.body, named)
            operation["requestBody"] = operation["requestBody"] | _json_content(name_of(route.body))
        paths.setdefault(route.path, {})[route.method.lower()] = _finish(spec, operation, named)

    shapes["Event"]["discriminator"] = {
        "propertyName": "type",
        "mapping": {
            shapes[name_of(variant)]["properties"]["type"]["const"]: variant["$ref"]
            for variant in shapes["Event"]["oneOf"]
        },
    }
    codes = "".join(f"| {status} | `{'`, `'.join(each)}` |\n" for status, each in spec.parity["x-errors"].items())
    info = spec.openapi["info"]
    return spec.openapi | {
        "info": info | {"description": f"{info['description']}\n| Status | Error codes |\n|---|---|\n{codes}"},
        "paths": paths,
        "components": {
            "securitySchemes": spec.openapi["components"]["securitySchemes"],
            "schemas": reachable(paths, shapes),
        },
    }


def _deserves_name(schema: Json) -> bool:
    return not schema.keys().isdisjoint({"properties", "additionalProperties", "enum", "oneOf"})


def _description(verb: Json) -> str:
    roles = " or ".join(f"`{role}`" for role in verb["roles"])
    return f"{verb['description']} Needs the role {roles}." if roles else str(verb["description"])


def _json_content(shape: str) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": COMPONENTS + shape}}}}


def _finish(spec: Spec, operation: Json, named: set[str]) -> Json:
    """Adds what every operation has, and leaves only references to named schemas."""
    refusal = {"$ref": "#/components/responses/Refusal"}
    responses = dict(sorted(({"4XX": refusal, "5XX": refusal} | operation["responses"]).items()))
    headers = {"headers": {"X-Request-Id": {"$ref": "#/components/headers/RequestId"}}}
    finished = operation | {
        "parameters": [*operation.get("parameters", ()), {"$ref": "#/components/parameters/RequestId"}],
        "responses": {status: response | headers for status, response in responses.items()},
    }
    return dict(spec.flatten(finished, named | {name + part for name in spec.verbs for part in ("Request", "Reply")}))


def _operation_shapes(spec: Spec, name: str, named: set[str]) -> Json:
    reply: Json = spec.shape("Envelope", named) | {"description": f"The reply to {name} on operations, MCP and gRPC."}
    reply["properties"]["body"] = spec.flatten(spec.verbs[name].get("result", {"type": "null"}), named)
    return {f"{name}Request": spec.request(name, named), f"{name}Reply": reply}


def _typed_operation(spec: Spec, name: str, templated: Json) -> Json:
    verb = spec.verbs[name]
    status = "200" if verb["status"] == 204 else str(verb["status"])
    return {
        "operationId": f"invoke{name}",
        "summary": name,
        "description": _description(verb),
        "tags": templated["tags"],
        "requestBody": {"required": "required" in spec.request(name), **_json_content(f"{name}Request")},
        "responses": {
            status: {"description": f"`status_code` is {verb['status']}.", **_json_content(f"{name}Reply")},
            **{key: templated["responses"][key] for key in ("4XX", "5XX")},
        },
    }


def _routes(spec: Spec) -> Json:
    """What connexion needs to route and validate on the API listener. The whole document would slow every start."""
    paths: Json = {}
    for route in spec.routes.values():
        if "servers" not in route.operation:
            kept = {key: route.operation.get(key) for key in ("operationId", "parameters", "requestBody")}
            operation: Json = {key: spec.flatten(value) for key, value in kept.items() if value} | {"responses": {}}
            paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {"openapi": spec.openapi["openapi"], "info": {"title": "axlr", "version": "1"}, "paths": paths}
