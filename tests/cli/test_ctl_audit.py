import asyncio
import hashlib
import json
import shutil
import stat
import tracemalloc

import pytest

from axlr.config import load_config
from axlr.store import audit
from axlr.store.connect import database_for
from axlr.store.database import Write
from axlr.store.transaction import Store
from tests.support.database import on_postgres
from tests.support.stores import ADD_AUDIT, run_sql

BROKEN = 5


def append(deployment, count, *, chain=True, detail="é\0"):
    """Records as a server stores and chains them."""
    fields = dict.fromkeys(("time", "request_id", "action", "tool", "arguments_sha256"), "x")
    records = [fields | {"principal": "alice", "call_id": f"c{n}", "detail": detail} for n in range(1, count + 1)]

    async def write():
        deployment.state_dir.mkdir(exist_ok=True)
        database = database_for(load_config(deployment.config_file))
        await database.open()
        rows = [{"call_id": one["call_id"], "doc": json.dumps(one, ensure_ascii=False).encode()} for one in records]
        await database.commit([Write(ADD_AUDIT, row) for row in rows])
        if chain:
            await audit.catch_up(Store(database))
        await database.close()

    asyncio.run(write())


@pytest.fixture
def log(deploy):
    """A stopped server's store with six chained records."""
    deployment = deploy(start=False, roles={})
    append(deployment, 6)
    return deployment


@pytest.fixture
def audit_of(bare_ctl):
    return lambda deployment, *words: bare_ctl("audit", *words, "--config", deployment.config_file)


@pytest.fixture
def exported(log, audit_of, tmp_path):
    path = tmp_path / "audit.jsonl"
    assert audit_of(log, "export", path).status == 0
    return path


def head_in(ran):
    return ran.out.splitlines()[-1].removeprefix("Head: ")


def faults(ran):
    assert (ran.status, ran.json["intact"]) == (BROKEN, False)
    return [(fault["position"], fault["message"]) for fault in ran.json["faults"]]


def test_a_live_servers_log_verifies_and_its_export_holds_what_the_api_lists(server, api, audit_of, bare_ctl):
    call = api.run_tool("local_read", {"path": "."})
    listed = api.get("/v1/audit", call_id=call["call_id"])["records"]
    assert len(listed) == 4
    kept = f"{listed[-1]['position']}:{listed[-1]['hash']}"
    assert "the kept head is among them" in audit_of(server, "verify", "--head", kept).out

    export = audit_of(server, "export")
    lines = [json.loads(line) for line in export.out.split("\n")[:-1]]
    ours = [line.pop("record") | line for line in lines if line["record"]["call_id"] == call["call_id"]]
    assert (export.status, ours) == (0, listed)
    assert export.err.startswith("Intact")
    assert bare_ctl("audit", "verify", "-", "--head", kept, stdin=export.out).status == 0


def test_an_export_is_private_and_can_be_checked_with_sha256_alone(exported, log, audit_of, bare_ctl):
    digest = "0" * 64
    for line in exported.read_bytes().splitlines():
        digest = hashlib.sha256(digest.encode() + line.partition(b'"record":')[2][:-1]).hexdigest()
    assert stat.S_IMODE(exported.stat().st_mode) == 0o600
    assert audit_of(log, "verify").out == bare_ctl("audit", "verify", exported).out
    assert audit_of(log, "verify").out == f"Intact: 6 records.\nHead: 6:{digest}\n"


def edited_doc():
    if on_postgres():
        return "convert_to(replace(convert_from(doc, 'UTF8'), 'alice', 'bob'), 'UTF8')"
    return "replace(doc, 'alice', 'bob')"


@pytest.mark.parametrize(
    ("statements", "position", "cause"),
    [
        ([f"UPDATE audit SET doc = {edited_doc()} WHERE position = 3"], 3, "record 3 does not match its hash"),
        (["UPDATE audit SET doc = 'junk' WHERE position = 6"], 6, "record 6 does not match its hash"),
        (["UPDATE audit SET hash = NULL WHERE position = 2"], 2, "record 2 does not match its hash"),
        (["DELETE FROM audit WHERE position = 1"], 1, "record 1 is missing"),
        (["DELETE FROM audit WHERE position IN (3, 4)"], 3, "records 3 to 4 are missing"),
        (["UPDATE audit SET position = NULL, hash = NULL WHERE position = 4"], 4, "record 4 is missing"),
        (["UPDATE audit SET position = NULL WHERE position = 6"], None, "taken out of the chain"),
        ([f"UPDATE audit SET position = {to} WHERE id = {of}" for of, to in ((2, 9), (3, 2), (2, 3))], 2, "or moved"),
        (["UPDATE audit SET call_id = 'other' WHERE position = 5"], 5, "call c5, but its call_id column says other"),
    ],
)
def test_a_change_in_the_store_is_found_at_its_position(log, audit_of, statements, position, cause):
    for statement in statements:
        run_sql(log, statement)
    found_at, message = faults(audit_of(log, "verify", "--json"))[0]
    assert found_at == position
    assert cause in message


@pytest.mark.parametrize(
    ("change", "position", "cause"),
    [
        (lambda lines: [*lines[:2], lines[2].replace(b"alice", b"bob"), *lines[3:]], 3, "does not match its hash"),
        (lambda lines: lines[:3] + lines[4:], 4, "record 4 is missing"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], 2, "record 2 is out of order"),
        (lambda lines: [*lines, lines[-1]], 6, "record 6 is out of order"),
        (lambda lines: [*lines[:5], lines[5][:40]], 6, "line 6 cannot be read"),
    ],
)
def test_a_change_in_an_export_is_found_at_its_position(exported, bare_ctl, change, position, cause):
    exported.write_bytes(b"".join(change(exported.read_bytes().splitlines(keepends=True))))
    found = faults(bare_ctl("audit", "verify", exported, "--json"))
    assert any(at == position and cause in message for at, message in found), found


def test_a_kept_head_shows_a_cut_tail_and_a_chain_that_was_computed_afresh(log, audit_of):
    kept = head_in(audit_of(log, "verify"))
    append(log, 2)
    assert audit_of(log, "verify", "--head", f"{kept.upper()}\r\n").status == 0

    run_sql(log, "DELETE FROM audit WHERE position > 4")
    assert audit_of(log, "verify").status == 0
    assert faults(audit_of(log, "verify", "--head", kept, "--json")) == [
        (5, "the log ends at record 4, and the kept head is record 6: its tail was cut")
    ]
    append(log, 3)
    assert faults(audit_of(log, "verify", "--head", kept, "--json")) == [
        (6, "record 6 has another hash than the kept head: the log was rewritten up to it")
    ]
    assert audit_of(log, "verify", "--head", "6").status == 2


def test_records_that_are_not_yet_chained_are_reported_exported_and_left_so(log, audit_of, bare_ctl):
    append(log, 2, chain=False)
    for ran in (audit_of(log, "verify"), bare_ctl("audit", "verify", "-", stdin=audit_of(log, "export").out)):
        assert (ran.status, head_in(ran)[:2]) == (0, "6:")
        assert "Not yet chained, and so not protected: 2 records." in ran.out
    assert run_sql(log, "SELECT count(*) FROM audit WHERE position IS NULL") == [(2,)]


def test_a_broken_log_is_exported_whole_and_only_the_first_faults_are_listed(log, audit_of, tmp_path):
    append(log, 24)
    run_sql(log, "UPDATE audit SET call_id = '\x1b[2J'")
    ran = audit_of(log, "export", tmp_path / "out")
    assert (ran.status, len((tmp_path / "out").read_bytes().splitlines())) == (BROKEN, 30)
    assert ran.out.startswith("BROKEN: 30 faults in 30 records.")
    assert "and 10 more" in ran.out
    assert "\x1b" not in ran.out


def test_a_byte_order_mark_and_crlf_change_nothing_and_another_kind_of_file_is_named(exported, bare_ctl):
    clean, text = bare_ctl("audit", "verify", exported), exported.read_text()
    exported.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    assert bare_ctl("audit", "verify", exported) == clean
    exported.write_text(text, encoding="utf-16")
    ran = bare_ctl("audit", "verify", exported)
    assert (ran.status, ran.out) == (1, "")
    assert "is not the UTF-8 JSON Lines" in ran.err


def test_without_config_the_dev_set_up_is_used_even_in_a_shell_without_its_keys(log, bare_ctl, tmp_path):
    log.configure(providers=[{"id": "anthropic", "type": "anthropic-messages", "key": "{env:ANTHROPIC_API_KEY}"}])
    assert "give --config" in bare_ctl("audit", "verify").err
    (home := tmp_path / "data/axlr/dev").mkdir(parents=True)
    shutil.copy(log.config_file, home / "config.yaml")
    assert bare_ctl("audit", "verify", environment={"ANTHROPIC_API_KEY": ""}).out.startswith("Intact: 6 records.")
    assert (home / "config.yaml").read_text() == log.config_file.read_text()


def test_memory_does_not_grow_with_the_log(log, audit_of, bare_ctl, tmp_path):
    audit_of(log, "verify")  # so that no import is counted
    append(log, 1500, detail="x" * 30_000)
    tracemalloc.start()
    try:
        assert (
            audit_of(log, "export", tmp_path / "out").status
            == bare_ctl("audit", "verify", tmp_path / "out").status
            == 0
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "out").stat().st_size / 2
