"""The gRPC server, as grpcio sees it."""

import importlib.util
import json
import subprocess
import sys
from importlib.resources import files

import grpc
import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from axlr_contract.verbs import GRPC_SERVICE, VERBS
from tests.support.api import new_key
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import PATIENCE
from tests.transports.clients import code_of, envelope_in


@pytest.fixture(scope="module")
def stub(tmp_path_factory, clients):
    """Built from the published .proto."""
    folder = tmp_path_factory.mktemp("stubs")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{files('axlr_contract')}", f"--grpc_python_out={folder}"]
    assert subprocess.run([*protoc, "axlr.proto"], capture_output=True, check=True).stderr == b""
    found = importlib.util.spec_from_file_location("axlr_pb2_grpc", folder / "axlr_pb2_grpc.py")
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module.AxlrServiceStub(clients.channel)


def message(**fields):
    return BytesValue(value=json.dumps(fields).encode())


def test_the_proto_has_every_verb(stub):
    assert vars(stub).keys() == VERBS.keys()
    assert json.loads(stub.Liveness(BytesValue()).value)["status_code"] == 204


def test_generated_stubs_drive_prompt_approval_and_a_live_answer(stub, model):
    gate = Gate()
    script = model.script(Call("local_read", {"path": "."}), Reply(["first", gate, "second"]))
    session = {"session_id": json.loads(stub.CreateSession(message(model=script.name)).value)["body"]["id"]}
    stub.StartTurn(message(**session, prompt="go", expected_revision=1, idempotency_key=new_key()))
    frames = stub.StreamEvents(message(**session, wait_ms=30000), timeout=PATIENCE)
    for frame in frames:
        event = json.loads(frame.value)["event"]
        if event["type"] == "approval.required":
            call = {"call_id": event["payload"]["pending"][0]["call_id"], "expected_revision": event["revision"]}
            stub.DecideSessionTool(message(**session, **call, decision="approve", idempotency_key=new_key()))
        elif event["type"] == "text.delta":
            gate.open()
        elif event["type"] == "turn.completed":
            break
    frames.cancel()
    assert event["payload"]["answer"] == "firstsecond"


def test_metadata_may_carry_the_request_id_and_the_key(stub):
    metadata = [("x-request-id", "mine"), ("idempotency-key", new_key())]
    first, second = (json.loads(stub.CreateSession(message(model="demo"), metadata=metadata).value) for _ in "12")
    assert first == second
    assert first["request_id"] == "mine"


@pytest.mark.parametrize(
    ("raw", "options", "expected"),
    [
        (b"\xff\xff", {}, (400, "invalid_json")),
        (b"", {"metadata": [("origin", "https://example.com")]}, (403, "forbidden")),
        (message(x="x" * 999).SerializeToString(), {"compression": grpc.Compression.Gzip}, (501, "not_implemented")),
    ],
    ids=["not protobuf", "origin", "gzip"],
)
def test_a_call_that_cannot_be_taken_gets_the_usual_details(clients, raw, options, expected):
    with pytest.raises(grpc.RpcError) as caught:
        clients.channel.unary_unary(f"/{GRPC_SERVICE}/GetInfo")(raw, timeout=PATIENCE, **options)
    assert code_of(envelope_in(caught.value)) == expected


def test_an_unknown_method_is_unimplemented(clients):
    with pytest.raises(grpc.RpcError) as caught:
        list(clients.frames("Nothing", {}))
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
