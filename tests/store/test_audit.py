"""ListAudit holds every record that was stored before it, whatever the background job has done so far."""

from types import SimpleNamespace

from msgspec import json

from axlr.core.audit import AuditRecord
from axlr.core.values import timestamp
from axlr.store import audit
from axlr.store.database import Write
from axlr.store.transaction import Store
from axlr.verbs.server import list_audit
from axlr_contract import models as api
from tests.support.stores import ADD_AUDIT

CALL_ID = "c" * 32


async def store(database, *actions):
    records = (AuditRecord(timestamp(), "alice", "request", action, "pay", CALL_ID, "0" * 64) for action in actions)
    await database.commit([Write(ADD_AUDIT, {"call_id": CALL_ID, "doc": json.encode(record)}) for record in records])


async def listed(database, **request):
    command = SimpleNamespace(service=SimpleNamespace(database=database, store=Store(database)))
    return [(one.position, one.action) for one in (await list_audit(command, api.ListAudit(**request))).records]


async def test_a_job_that_saw_only_older_records_and_commits_first_hides_none(database, monkeypatch):
    on_its_way, commit = [], database.commit

    async def hold_back(writes):
        on_its_way.append(writes)

    async def come_second(writes):
        if on_its_way:
            await commit(on_its_way.pop())
        await commit(writes)

    await store(database, "intent")
    with monkeypatch.context() as patch:
        patch.setattr(database, "commit", hold_back)
        await audit.extend_chain(database)
    await store(database, "result")
    monkeypatch.setattr(database, "commit", come_second)

    assert await listed(database) == [(1, "intent"), (2, "result")]
    assert not on_its_way


async def test_a_record_behind_several_batches_is_listed(database):
    older = 2 * audit.BATCH
    await store(database, *["intent"] * older, "result")
    assert await listed(database, cursor=str(older)) == [(older + 1, "result")]
