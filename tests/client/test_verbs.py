import pickle
import secrets
import sys

import pytest

import axlr
from axlr.client import ClientError, RefusedError
from axlr_contract import models
from axlr_contract.verbs import VERBS
from tests.support.clients import run_program
from tests.support.effects import Charge


@pytest.mark.parametrize("kind", [axlr.Client, axlr.AsyncClient])
def test_every_verb_has_a_generated_method(kind):
    assert {getattr(kind, verb.function).__module__ for verb in VERBS.values()} == {"axlr_contract.methods"}


def test_importing_the_clients_does_not_import_the_server():
    program = "import sys; from axlr import AsyncClient, Client; print(*sys.modules)"
    loaded = set(run_program([sys.executable, "-c", program], None, check=True).stdout.split())
    assert "axlr.client.link" in loaded
    assert not loaded & {"axlr.server", "axlr.verbs", "axlr.store", "connexion", "uvicorn", "sqlalchemy", "mcp"}


def test_replies_are_the_generated_models(connect, server):
    client = connect(server, "client")
    created = client.create_session("demo", budget=models.Budget(max_total_tokens=9))
    session = client.get_session(created.id)
    assert isinstance(session, models.Session)
    assert (session.owner, session.budget.max_total_tokens) == ("client", 9)
    assert client.delete_session(created.id) is None
    assert client.liveness() is None


def test_none_clears_a_nullable_field_and_leaving_it_out_keeps_it(connect, server):
    client = connect(server)
    created = client.create_session("demo", title="kept")
    pinned = client.update_session(created.id, expected_revision=created.revision, pinned=True)
    assert pinned.title == "kept"
    assert client.update_session(created.id, expected_revision=pinned.revision, title=None).title is None


def test_each_command_gets_its_own_key_unless_one_is_given(connect, server):
    client, key = connect(server), secrets.token_hex(16)
    assert client.create_session("demo").id != client.create_session("demo").id
    assert client.create_session("demo", idempotency_key=key) == client.create_session("demo", idempotency_key=key)


def test_a_refusal_has_its_code_status_and_request_id(connect, server):
    with pytest.raises(axlr.ApiError) as raised:
        connect(server).call("GetSession", {"session_id": "0" * 32, "request_id": "mine"})
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.code, error.status, error.request_id) == ("not_found", 404, "mine")


def test_an_id_cannot_steer_the_request_elsewhere(connect, server):
    with pytest.raises(RefusedError) as raised:
        list(connect(server).events("x?after=1#", follow=False))
    assert raised.value.code == "invalid_id"


def test_an_oversized_request_is_refused_and_not_retried(connect, server):
    with pytest.raises(RefusedError) as raised:
        connect(server).run("x" * (20 << 20), model="demo")
    assert raised.value.code == "body_too_large"


def test_text_that_is_not_unicode_is_refused_before_it_is_sent(connect, server):
    with pytest.raises(ClientError, match="cannot be sent as JSON"):
        connect(server).prompt("\udcff")


def test_an_iterator_goes_through_every_page(connect, server):
    client = connect(server, "other_client")
    made = [client.create_session("demo").id for _ in range(5)]
    listed = [session.id for session in client.iter_sessions(limit=2)]
    assert listed[:5] == made[::-1]
    assert len(listed) == len(set(listed))


def test_a_transcript_is_read_past_its_page_limit(connect, server, model):
    client, script = connect(server), model.script(then="x" * 1_700_000)
    session_id = client.run("one", model=script.name).session_id
    script.requests.clear()
    client.run("two", session_id=session_id)
    assert client.get_session(session_id).next_after_message is not None
    assert [message.seq for message in client.iter_messages(session_id)] == [1, 2, 3, 4]
    client.delete_session(session_id)


def test_a_direct_call_is_waited_for(connect, server):
    client, charge = connect(server), Charge(server)
    receipt = client.exec(charge.arguments)
    client.decide_tool_call(receipt.call_id, expected_revision=receipt.revision, decision="approve")
    assert (client.wait_for_call(receipt.call_id).status, charge.runs) == ("completed", 1)


def test_an_operation_is_waited_for(connect, server):
    client = connect(server)
    turn = client.run("hello", model="demo")
    operation = client.clear_session(turn.session_id, expected_revision=turn.revision)
    assert client.wait_for_operation(operation).type == "context.cleared"
