"""A folder is whole or absent, and lives as long as its session, whatever fails."""

import itertools
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
import pytest

from axlr import Server
from axlr.config import parse_config
from axlr.jobs import erasure
from axlr.workspaces import trees, volume
from axlr.workspaces.directory import owner_places
from axlr.workspaces.volume import Volume
from tests.support.api import refused
from tests.support.stores import run_sql
from tests.support.waiting import eventually, race
from tests.support.workspaces import Desk, Site


@pytest.fixture
def fresh(tmp_path):
    return Site(tmp_path, {"z/big": b"x" * 2**24})


def after(trigger, function, mishap):
    """For a forked server: once the file `trigger` exists, `mishap` follows the next call of `function`."""
    owner, name = {"trees": trees, "Volume": Volume}[function.split(".")[0]], function.split(".")[1]
    original = getattr(owner, name)

    def followed(*arguments):
        result = original(*arguments)
        if trigger.exists():
            trigger.unlink()
            mishap()
        return result

    setattr(owner, name, followed)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for(file):
    eventually(file.exists)


def test_a_fork_gets_a_copy_and_a_delete_removes_only_its_own(site, desk, tmp_path):
    (outside := tmp_path / "file").write_text("safe")
    one = desk()
    one.sh(f"echo 1 > note; echo 1 > ~/note; ln -s {tmp_path} out; ln -s {outside} ~/out; mkfifo pipe")
    fork, places = one.fork(), [site.folder_of(one.id).parent]
    one.sh("echo 2 > note; mkdir -p $(printf 'd/%.0s' $(seq 1500)) shut/in; chmod 0 shut/in shut")
    with refused(409, "invalid_state"):
        one.fork()
    one.delete()
    assert not places[0].exists()
    assert fork.sh("cat note; readlink out; ls ~") == f"1\n{tmp_path}\n"
    fork.delete()
    assert (site.folder_of(fork.id), outside.read_text()) == (None, "safe")
    eventually(lambda: not site.leftovers())


def test_a_full_disk_fails_the_turn_and_the_next_one_gets_a_whole_folder(deploy, model, fresh):
    server = deploy(**fresh.settings)
    one = Desk(server.api(), model)
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**23, limits[1]))
    ending = one.api.prompt(one.id, "go")[-1]
    assert ending["type"] == "operation.failed"
    assert "the workspace session could not be copied: z/big: File too large" in str(ending)
    with refused(500, "storage_error"):
        one.get()
    assert (fresh.folder_of(one.id), fresh.leftovers(), one.script.requests) == (None, [], [])
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert one.sh("wc -c < z/big") == f"{2**24}\n"


def test_a_delete_during_the_first_copy_leaves_no_folder(deploy, model, tmp_path):
    site, trigger = Site(tmp_path), tmp_path / "trigger"
    server = deploy(start=False, **site.settings)
    server.prepare = partial(after, trigger, "trees.copy", partial(wait_for, resume := tmp_path / "resume"))
    one = Desk(server.start().api(), model)
    trigger.touch()
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(one.get)
        eventually(lambda: not trigger.exists())
        one.delete()
        resume.touch()
        with refused(404, "not_found"):
            reading.result()
    eventually(lambda: not site.folder_of(one.id))


@pytest.mark.parametrize(
    ("action", "function"),
    [("get", "trees._copy_file"), ("fork", "Volume.fork"), ("delete", "Volume._furnish"), ("delete", "trees._unlink")],
)
def test_a_crash_leaves_no_half_and_no_stray_folder(deploy, model, tmp_path, action, function):
    site, trigger = Site(tmp_path), tmp_path / "trigger"
    server = deploy(start=False, **site.settings)
    server.prepare = partial(after, trigger, function, die)
    one = Desk(server.start().api(), model)
    if action != "get":
        one.put("note", b"1")
    trigger.touch()
    with pytest.raises(httpx2.TransportError):
        getattr(one, action)()
    server.kill()
    if server.config.get("database_url"):  # Another node might still be at work on what is recent.
        run_sql(server, "UPDATE spent_folders SET copying_since = '2000' WHERE copying_since IS NOT NULL")
        for draft in site.leftovers():
            os.utime(draft, (0, 0))
    server.start()
    if action != "delete":
        assert (one.read("README.md"), "deleted" in one.changes()) == (b"hello\n", False)
    wanted = [] if action == "delete" else [one.id]
    eventually(lambda: [place.name for place in tmp_path.glob("session/sessions/*/*")] == wanted)
    eventually(lambda: not site.leftovers() and not run_sql(server, "SELECT 1 FROM spent_folders"))


def test_of_two_nodes_that_copy_at_once_one_wins(tmp_path, monkeypatch):
    site, both, original = Site(tmp_path), threading.Barrier(2), trees.copy
    monkeypatch.setattr(trees, "copy", lambda *arguments: (original(*arguments), both.wait(10)))
    nodes, place = [Volume(str(tmp_path / "owner"), str(site.template)) for _ in range(2)], tmp_path / "owner/owners/a"
    assert race(*(lambda node=node: node.create(place) for node in nodes)) == [None, None]
    assert sorted(path.name for path in place.glob("workspace/*")) == [".env", "README.md"]
    assert not site.leftovers()


def test_a_copy_that_was_given_up_or_lost_its_source_is_never_used(tmp_path, monkeypatch):
    site = Site(tmp_path)
    node, first, second = (
        Volume(str(tmp_path / "owner"), str(site.template)),
        *(tmp_path / "owner/owners" / n for n in "ab"),
    )
    node.create(first)
    original = trees._copy_file
    for mishap in (lambda: node.tidy(float("inf")), lambda: node.remove(first)):
        monkeypatch.setattr(trees, "_copy_file", lambda *arguments, mishap=mishap: (original(*arguments), mishap()))
        with pytest.raises(FileNotFoundError):
            node.fork(first, second)
        assert (second.exists(), site.leftovers()) == (False, [])


def test_a_new_template_is_for_new_folders_and_an_old_one_goes_with_its_last(deploy, model, tmp_path, monkeypatch):
    site = Site(tmp_path)
    api = deploy(**site.settings).api()
    old, new = Desk(api, model), Desk(api, model)
    old.get()
    (site.template / "README.md").write_text("newer\n")
    assert (old.read("README.md"), new.read("README.md")) == (b"hello\n", b"newer\n")
    monkeypatch.setattr(volume, "STALLED_SECONDS", -1)
    node = Volume(str(tmp_path / "session"), None)
    node.tidy(0)
    assert old.changes() == new.changes() == ""
    old.delete()
    node.tidy(0)
    assert [path.read_text() for path in tmp_path.glob("session/.axlr/templates/*/files/README.md")] == ["newer\n"]


def without_periodic_erasure():
    erasure.CHECK_SECONDS = 3600


def test_an_erasure_removes_its_sessions_folders_in_its_first_pass(deploy, model, tmp_path):
    server = deploy(start=False, **Site(tmp_path).settings)
    server.prepare = without_periodic_erasure
    Desk(server.start().api("client"), model).changes()
    request = {"principal_id": "client", "wait_seconds": 25}
    assert server.api().post("/v1/erasures", request)["complete"]


@pytest.mark.anyio
async def test_erasing_removes_all_of_one_owners_folders(deploy, tmp_path):
    site = Site(tmp_path)
    for root, owner in itertools.product(("session", "owner"), ("ann", "bob")):
        for place in owner_places(owner):
            Path(tmp_path, root, place, "inner").mkdir(parents=True)
    async with Server(parse_config(deploy(start=False, **site.settings).config)) as server:
        await server._running[0].service.folders.erase("ann")
    assert [path.name[:3] for path in tmp_path.glob("*/[os]*/*")] == ["bob"] * 4
