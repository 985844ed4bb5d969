"""A command under an idempotency key, on a real store without a server around it."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from axlr.core.direct import DirectCall
from axlr.core.session import Session
from axlr.runner import family
from axlr.store import idempotency, records
from axlr.store.damage import WRONG_SHAPE, DamagedError
from axlr.store.database import ConflictError, StorageError
from axlr.verbs.command import VerbRequest
from axlr.verbs.dispatch import _key
from axlr_contract import models as api
from axlr_contract.verbs import VERBS
from tests.support.api import new_key
from tests.support.lifecycles import ADMIN, OWNER, intent, refusal

pytestmark = pytest.mark.sqlite


def key_for(key, verb="UpdateSession", caller=OWNER, **arguments):
    arguments = {"session_id": "s", "expected_revision": 1} | arguments
    return _key(caller, VERBS[verb], getattr(api, verb).model_validate(arguments), key)


@pytest.fixture
def once(store):
    """Runs a handler as a request would, and notes the commands that reach it."""

    async def run(handler, key, caller=OWNER):
        async def noted(command):
            run.commands.append(command)
            return await handler(command)

        body = await VerbRequest(run.service, caller, key, None).once(noted)
        return body and json.loads(body)

    run.commands, run.service = [], SimpleNamespace(store=store, database=store.database)
    return run


async def create(command):
    session = Session.create(command.caller.principal_id, "a-model")
    await command.transaction.add(session)
    return api.CreatedSession.model_validate(session.record)


def revise(session_id, revision):
    async def handle(command):
        session = await command.session(session_id)
        session.expect(revision)
        session.revise()
        return api.CreatedSession.model_validate(session.record)

    return handle


def delete(session_id):
    async def handle(command):
        (await command.session(session_id)).delete()

    return handle


async def test_without_a_key_every_request_runs(once):
    assert await once(create, None) != await once(create, None)
    assert [(command.service, command.caller) for command in once.commands] == [(once.service, OWNER)] * 2


async def test_a_repeat_gets_the_first_reply_and_runs_nothing_even_if_the_revision_has_moved(once):
    session_id, key = (await once(create, None))["id"], key_for(new_key())
    first = await once(revise(session_id, 1), key)
    await once(revise(session_id, 2), None)
    assert await once(revise(session_id, 1), key) == first
    assert (first["revision"], len(once.commands)) == (2, 3)


async def test_a_key_is_refused_for_another_request_and_is_free_for_another_principal(once):
    key = new_key()
    first = await once(create, key_for(key))
    with refusal("idempotency_conflict", "the idempotency key was used for a different request$"):
        await once(create, key_for(key, title="other"))
    assert await once(create, key_for(key, caller=ADMIN), ADMIN) != first


async def test_an_amended_reply_is_what_repeats_of_that_key_alone_get(once, store):
    word = new_key()
    amended, others = key_for(word), [key_for(new_key()), key_for(word, caller=ADMIN)]
    await once(create, amended)
    before = [await once(create, key) for key in others]
    await store.database.commit([amended.amend(b'{"id":"later"}')])
    assert [await once(create, key) for key in (amended, *others)] == [{"id": "later"}, *before]


async def test_an_erased_key_stays_used(once, store):
    key = key_for(new_key())
    await once(create, key)
    await store.database.commit([idempotency.erase(key.principal, key.key)])
    with refusal("not_found", "the idempotency key was used, and what it made has been erased$"):
        await once(create, key)


async def test_a_stored_reply_that_is_not_its_verbs_is_damage_and_runs_nothing(once, store):
    key = key_for(new_key())
    await once(create, key)
    for body in (b'{"other":1}', b"{"):
        await store.database.commit([key.amend(body)])
        with pytest.raises(DamagedError, match=f"the idempotency key {key.key} of owner"):
            await once(create, key)
    assert len(once.commands) == 1
    with pytest.raises(DamagedError, match=WRONG_SHAPE):
        idempotency.check("owner", "k", b"short", None)


@pytest.mark.parametrize("error", [StorageError, ConflictError])
async def test_what_follows_a_commit_cannot_take_back_its_reply(once, store, monkeypatch, error):
    followed = []

    async def follow(*given):
        followed.append(given)
        raise error

    async def in_a_family(command):
        reply = await create(command)
        command.transaction.work.record.has_children, command.before_reply = True, follow
        return reply

    monkeypatch.setattr(family, "catch_up", follow)
    await once(create, None)
    reply = await once(in_a_family, None)
    assert followed == [(store, reply["id"]), ()]


async def test_a_refused_request_does_not_use_up_its_key(once):
    session_id, key = (await once(create, None))["id"], new_key()
    with refusal("stale_revision", ""):
        await once(revise(session_id, 9), key_for(key, expected_revision=9))
    assert (await once(revise(session_id, 1), key_for(key)))["revision"] == 2


async def test_twins_that_race_have_one_effect_and_one_reply(once, store):
    key = key_for(new_key())
    made, twin = await asyncio.gather(once(create, key), once(create, key))
    assert made == twin
    [lost] = {command.transaction.work.id for command in once.commands} - {made["id"]}
    with refusal("not_found", ""):
        await records.session_record(store.database, lost)

    key = key_for(new_key())
    revised, twin = await asyncio.gather(*(once(revise(made["id"], 1), key) for _ in range(2)))
    assert revised == twin == made | {"revision": 2}


async def test_a_key_outlives_its_session_and_the_delete_itself_can_be_repeated(once):
    created, deleted = key_for(new_key()), key_for(new_key(), "DeleteSession")
    session_id = (await once(create, created))["id"]
    assert [await once(delete(session_id), deleted) for _ in range(2)] == [None, None]
    with refusal("not_found", f"session_id: there is no session {session_id}"):
        await once(create, created)
    assert len(once.commands) == 2


async def test_a_direct_call_is_replayed_although_it_has_no_session(once):
    async def call(command):
        await command.transaction.add(direct := DirectCall.create(command.caller, intent()))
        return api.CallReceipt.model_validate(direct.call)

    key = key_for(new_key())
    assert await once(call, key) == await once(call, key)


async def test_a_reply_has_the_names_of_the_wire(once):
    tool = {"name": "t", "origin": "local", "identity": {"kind": "local", "operation": "read"}}
    tool |= {"description": "", "schema": {}, "available": True}

    async def answer(_):
        return api.Tool.model_validate(tool)

    assert await once(answer, None) == tool


def test_there_is_no_key_without_one_or_for_a_read():
    assert key_for(None) is None
    assert key_for("k", "GetSession") is None
    assert key_for("k")[:2] == ("owner", "k")


def test_the_order_of_keys_is_no_part_of_a_request():
    one, other = ({"tool": "t", "arguments": {"in": pairs}} for pairs in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
    assert key_for("k", "CreateToolCall", **one) == key_for("k", "CreateToolCall", **other)


def test_the_verb_every_value_and_whether_a_field_was_given_are_part_of_it():
    keys = [
        key_for("k"),
        key_for("k", "ClearSession"),
        key_for("k", "PackContext"),
        key_for("k", session_id="other"),
        key_for("k", title="a"),
        key_for("k", title="b"),
        key_for("k", title=None),
        key_for("k", budget={}),
    ]
    assert len({key.fingerprint for key in keys}) == len(keys)


def test_a_fingerprint_holds_only_what_was_sent_so_that_it_survives_an_upgrade_that_adds_a_field():
    class Later(api.UpdateSession):
        added: int = 7

    request = Later(session_id="s", expected_revision=1)
    assert _key(OWNER, VERBS["UpdateSession"], request, "k") == key_for("k")
