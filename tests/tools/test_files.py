import asyncio
import errno
import hashlib
import os
import stat
import subprocess
import sys
import threading

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from axlr.tools.files.diff import MAX_DIFF_CHARACTERS, shortened, unified_diff
from axlr.tools.files.text import edited
from tests.support.tools import Rig

MIB = 1024 * 1024
BOM = b"\xef\xbb\xbf"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


async def preview(rig, tool, **arguments):
    return (await rig.gate.admit(tool, arguments)).diff


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("files"))


async def test_a_file_read_whole_comes_with_its_hash(rig):
    data = BOM + "é\0\r\n".encode()
    (rig.workspace / "a").write_bytes(data)
    for path in ("a", "./x/../a", str(rig.workspace / "a")):
        assert await rig.output("local_read", path=path) == {
            "content": data.decode(),
            "start_offset_bytes": 0,
            "returned_bytes": 8,
            "next_offset_bytes": 8,
            "truncated": False,
            "content_sha256": sha256(data),
        }


@given(st.text("aé€😀\n", max_size=12), st.integers(1, 9))
async def test_pages_never_split_a_character_and_always_advance(shared, text, max_bytes):
    (shared.workspace / "paged").write_bytes(text.encode())
    pages = [await shared.output("local_read", path="paged", max_bytes=max_bytes)]
    while pages[-1]["truncated"]:
        offset = pages[-1]["next_offset_bytes"]
        assert offset > pages[-1]["start_offset_bytes"]
        pages.append(await shared.output("local_read", path="paged", max_bytes=max_bytes, offset_bytes=offset))
    assert "".join(page["content"] for page in pages) == text
    assert all(page["returned_bytes"] <= max_bytes or len(page["content"]) == 1 for page in pages)
    assert all(("content_sha256" in page) == (len(pages) == 1) for page in pages)


async def test_an_offset_inside_a_character_or_past_the_end_is_moved(rig):
    (rig.workspace / "a").write_text("😀😀b")
    page = await rig.output("local_read", path="a", offset_bytes=1.0, max_bytes=1)
    assert (page["content"], page["start_offset_bytes"], page["truncated"]) == ("😀", 4, True)
    page = await rig.output("local_read", path="a", offset_bytes=2**64 - 1)
    assert (page["content"], page["next_offset_bytes"], page["truncated"]) == ("", 9, False)


async def test_a_page_of_a_huge_file_is_read_without_the_rest(rig):
    with (rig.workspace / "huge").open("wb") as file:
        file.truncate(2**40)
    page = await rig.output("local_read", path="huge", offset_bytes=2**39)
    assert (page["returned_bytes"], page["truncated"]) == (64 * 1024, True)


async def test_a_folder_gives_its_listing_with_one_name_a_line(rig):
    (rig.workspace / "src").mkdir()
    for name in ("b", "two\nlines", os.fsdecode(b"\xff")):
        (rig.workspace / name).touch()
    assert (await rig.output("local_read", path="."))["content"] == 'b\nsrc/\n"two\\nlines"\n"\\udcff"\n'


@pytest.mark.parametrize("data", ["é".encode("latin-1"), "a".encode("utf-16"), b"\x80" * 9, b"a\xf0\x9f"])
async def test_what_is_not_utf8_is_refused(rig, data):
    (rig.workspace / "a").write_bytes(data)
    assert await rig.error("local_read", path="a") == "not_text"
    assert await rig.error("local_edit", path="a", old_text="a", new_text="b") == "not_text"


CALLS = {
    "read": ("local_read", {}),
    "replace": ("local_write", {"content": "x", "mode": "replace", "expected_sha256": sha256(b"outside")}),
    "edit": ("local_edit", {"old_text": "outside", "new_text": "x"}),
    "create": ("local_write", {"content": "x", "mode": "create"}),
}


@pytest.mark.parametrize("call", CALLS)
async def test_nothing_reaches_outside_the_workspace(rig, call):
    tool, arguments = CALLS[call]
    outside = rig.root / "workspace-beside"
    outside.mkdir()
    (outside / "file").write_text("outside")
    for name, target in {
        "folder": outside,
        "file": outside / "file",
        "dangling": outside / "new",
        "loop": "loop",
    }.items():
        (rig.workspace / name).symlink_to(target)
    for path in (
        "../workspace-beside/file",
        str(outside / "file"),
        "folder/file",
        "folder/a/b",
        "file",
        "dangling",
        "..",
    ):
        assert await rig.error(tool, path=path, **arguments) == "permission_denied"
    await rig.error(tool, path="loop/../folder/file", **arguments)
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("file", "outside")]


@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
@pytest.mark.parametrize("call", CALLS)
async def test_a_link_put_in_after_the_path_was_resolved_is_not_followed(rig, monkeypatch, call, swapped):
    tool, arguments = CALLS[call]
    for base in (rig.workspace, rig.root):
        (base / "folder").mkdir()
        (base / "folder/file").write_text("outside")
    resolve = os.path.relpath

    def resolve_then_swap(path, start):
        resolved = resolve(path, start)
        (rig.workspace / swapped).rename(rig.workspace / "moved")
        (rig.workspace / swapped).symlink_to(rig.root / swapped)
        return resolved

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", resolve_then_swap)
        await rig.error(tool, path="folder/file", **arguments)
    assert (rig.root / "folder/file").read_text() == "outside"


@pytest.mark.parametrize("call", ["read", "replace", "edit"])
async def test_a_path_that_is_no_file_fails_at_once_with_the_cause(rig, call):
    tool, arguments = CALLS[call]
    os.mkfifo(rig.workspace / "fifo")
    causes = {"fifo": "not_a_file", "missing": "not_found", "fifo/x": "not_found", "a\0": "invalid_arguments"}
    for path, code in (causes | {"n" * 300: "invalid_arguments"}).items():
        assert await rig.error(tool, path=path, **arguments) == code
    assert [file.name for file in rig.workspace.iterdir()] == ["fifo"]


async def test_create_makes_folders_and_never_overwrites(rig):
    output = await rig.output("local_write", path="a/b/c", content="é", mode="create")
    assert output == {"written_bytes": 2, "content_sha256": sha256("é".encode())}
    assert await rig.error("local_write", path="a/b/c", content="x", mode="create") == "conflict"
    for folder in ("new/", "."):
        assert await rig.error("local_write", path=folder, content="x", mode="create") == "not_a_file"
    assert [(file.name, file.read_text()) for file in (rig.workspace / "a/b").iterdir()] == [("c", "é")]


async def test_replace_needs_the_hash_of_what_it_replaces_and_keeps_the_mode_and_a_link(rig):
    (rig.workspace / "a").write_text("old")
    (rig.workspace / "a").chmod(0o751)
    (rig.workspace / "link").symlink_to("a")
    write = {"path": "link", "content": "new", "mode": "replace"}
    assert "expected_sha256" in rig.check("local_write", **write)
    assert await rig.error("local_write", **write, expected_sha256=sha256(b"other")) == "conflict"
    await rig.output("local_write", **write, expected_sha256=sha256(b"old").upper())
    assert (rig.workspace / "a").read_text() == "new"
    assert stat.S_IMODE((rig.workspace / "a").stat().st_mode) == 0o751


async def test_a_write_syncs_the_file_and_every_folder_that_it_changed(rig, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    await rig.output("local_write", path="a/b", content="x", mode="create")
    assert synced == [(rig.workspace / name).stat().st_ino for name in (".", "a/b", "a")]
    synced.clear()
    await rig.output("local_edit", path="a/b", old_text="x", new_text="y")
    assert synced == [(rig.workspace / name).stat().st_ino for name in ("a/b", "a")]


@pytest.mark.parametrize(
    ("fails", "status", "text"), [(stat.S_ISREG, "failed", "old"), (stat.S_ISDIR, "uncertain", "new")]
)
async def test_a_disk_that_fails_leaves_a_whole_file_and_a_true_result(rig, monkeypatch, fails, status, text):
    def fsync(descriptor):
        if fails(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOSPC, "No space left on device")

    (rig.workspace / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", fsync)
    outcome = await rig.run("local_edit", path="a", old_text="old", new_text="new")
    assert outcome.status == status
    assert "No space left" in outcome.result.error.message
    assert [(file.name, file.read_text()) for file in rig.workspace.iterdir()] == [("a", text)]


async def test_a_change_made_by_another_program_during_an_edit_is_kept(rig, monkeypatch):
    (rig.workspace / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: (rig.workspace / "a").write_text("theirs"))
    assert await rig.error("local_edit", path="a", old_text="old", new_text="new") == "conflict"
    assert (rig.workspace / "a").read_text() == "theirs"


@pytest.mark.parametrize(("dies_in", "left"), [("fsync", 0), ("rename", 1)])
async def test_a_crash_during_a_write_leaves_nothing_that_outlasts_the_next(rig, dies_in, left):
    (rig.workspace / "a").write_text("old")
    program = f"""
import os, sys
from axlr.tools.rules import Rules
from axlr.tools.types import Scope
from axlr.tools.workspace import Workspace
from axlr.workspaces import files
os.{dies_in} = lambda *_, **__: os._exit(9)
files.put(Scope(Workspace(sys.argv[1]), Rules({{}}, [])), "a", b"new", 0)
"""
    assert (await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, rig.workspace])).returncode == 9
    assert len(list(rig.workspace.iterdir())) == 1 + left
    await rig.output("local_edit", path="a", old_text="old", new_text="new")
    assert [(file.name, file.read_text()) for file in rig.workspace.iterdir()] == [("a", "new")]


async def test_a_slow_disk_holds_up_neither_the_loop_nor_changes_a_file_after_a_cancel(rig, monkeypatch):
    syncing, release = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: syncing.set() or release.wait())
    call = asyncio.create_task(rig.run("local_write", path="a", content="x", mode="create"))
    await asyncio.to_thread(syncing.wait)
    call.cancel()
    await rig.output("local_read", path=".")
    ended_early = call.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert not ended_early


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc", "a\nb", "a\nX", b"a\r\nX\r\nc"),
        (b"a\r\nb\r\nc", "a\r\nb", "a\r\nX", b"a\r\nX\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\n", "x\r\ny\r\n", b"x\ny\nb\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n"),
        (BOM + b"a", "a", "b", BOM + b"b"),
        (BOM + b"a", "\ufeffa", "b", BOM + b"b"),
        (BOM + b"a", "a", "\ufeffb", BOM + b"b"),
        (b"a.b", "a.b", "\\1$&", b"\\1$&"),
    ],
)
async def test_an_edit_keeps_line_ends_and_the_byte_order_mark(shared, before, old, new, after):
    (shared.workspace / "a").write_bytes(before)
    output = await shared.output("local_edit", path="a", old_text=old, new_text=new, expected_sha256=sha256(before))
    assert (shared.workspace / "a").read_bytes() == after
    assert output == {"written_bytes": len(after), "content_sha256": sha256(after)}


lines = st.text("ab\n", max_size=6)


@given(lines, lines, lines, lines, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_of_a_windows_file_is_the_same_edit(head, old, tail, new, end):
    old = f"{old[:2]}X{old[2:]}"
    assume("\n" in head + old + tail)
    after = edited((head + old + tail).replace("\n", end), {"old_text": old, "new_text": new})
    assert after == (head + new + tail).replace("\n", end)


@given(
    st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), max_size=12).map("".join),
    st.text("ab\n", min_size=1, max_size=2),
)
def test_replace_all_changes_every_occurrence_and_no_other_line_end(text, old):
    plain = text.replace("\r\n", "\n")
    assume(old in plain)
    after = edited(text, {"old_text": old, "new_text": f"X{old}", "replace_all": True})
    assert (after.replace("\r\n", "\n"), after.replace("X", "")) == (plain.replace(old, f"X{old}"), text)


async def test_several_edits_make_one_diff_and_apply_together_or_not_at_all(rig):
    (rig.workspace / "a").write_bytes(b"one\r\ntwo two\r\n")
    edits = [{"old_text": "one", "new_text": "1\ntwo"}, {"old_text": "two", "new_text": "2", "replace_all": True}]
    refused = await rig.run("local_edit", path="a", edits=[*edits, {"old_text": "two", "new_text": ""}])
    assert "nothing was changed, since in edits[2] old_text does not occur" in refused.result.error.message
    diff = await preview(rig, "local_edit", path="a", edits=edits)
    assert diff.splitlines()[2:] == ["@@ -1,2 +1,3 @@", "-one", "-two two", "+1", "+2", "+2 2"]
    await rig.output("local_edit", path="a", edits=edits)
    assert (rig.workspace / "a").read_bytes() == b"1\r\n2\r\n2 2\r\n"
    for wrong in ({}, {"edits": []}, {"edits": edits * 51}, {"edits": edits, **edits[0]}, {"old_text": "a"}):
        assert rig.check("local_edit", path="a", **wrong)


async def test_replace_all_is_bounded(rig):
    (rig.workspace / "a").write_text("a" * 10_001 + "b" * 1000)
    for old, new in (("a", "c"), ("b", "c" * 10_000)):
        assert await rig.error("local_edit", path="a", old_text=old, new_text=new, replace_all=True) == "too_large"


async def test_an_edit_that_is_not_certain_changes_nothing(rig):
    (rig.workspace / "a").write_text("aaa b")
    for guess in ({"old_text": "c"}, {"old_text": "aa"}, {"old_text": "b", "expected_sha256": sha256(b"")}):
        assert await rig.error("local_edit", path="a", new_text="x", **guess) == "conflict"
    assert (rig.workspace / "a").read_text() == "aaa b"


@pytest.mark.parametrize("text", ["a b \nc", "a b\rc", "a\u00a0b\nc"])
async def test_an_edit_that_misses_by_white_space_says_so(shared, text):
    (shared.workspace / "a").write_bytes(text.encode())
    error = (await shared.run("local_edit", path="a", old_text="a b\nc", new_text="x")).result.error
    assert error.code == "conflict"
    assert "other white space or line ends" in error.message


async def test_a_file_of_up_to_one_mebibyte_can_be_edited(rig):
    (rig.workspace / "a").write_text("x" + "\n" * (MIB - 1))
    await rig.output("local_edit", path="a", old_text="x", new_text="yz")
    assert await rig.error("local_edit", path="a", old_text="yz", new_text="x") == "too_large"


async def test_edits_to_one_file_at_once_all_land(rig):
    (rig.workspace / "a").write_text("".join(f"<{n}>" for n in range(30)))
    await asyncio.gather(*(rig.output("local_edit", path="a", old_text=f"<{n}>", new_text=f"[{n}]") for n in range(30)))
    assert (rig.workspace / "a").read_text() == "".join(f"[{n}]" for n in range(30))


@pytest.mark.parametrize("mode", ["create", "replace"])
async def test_of_racing_writes_one_wins(rig, mode):
    if mode == "replace":
        (rig.workspace / "a").touch()
    write = {"path": "a", "mode": mode, "expected_sha256": sha256(b"")}
    outcomes = await asyncio.gather(*(rig.run("local_write", content=str(n), **write) for n in range(10)))
    winners = [str(n) for n, outcome in enumerate(outcomes) if outcome.status == "completed"]
    assert winners == [(rig.workspace / "a").read_text()]


async def test_a_preview_is_the_diff_of_the_real_file_and_changes_nothing(rig):
    text = "".join(f"{n}\n" for n in range(1, 10))
    (rig.workspace / "a").write_text(text)
    (rig.workspace / "link").symlink_to("a")
    assert await preview(rig, "local_edit", path="link", old_text="5", new_text="five") == (
        "--- a/a\n+++ b/a\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
    )
    assert await preview(rig, "local_write", path="new/b", content="x", mode="create") == (
        "--- /dev/null\n+++ b/new/b\n@@ -0,0 +1 @@\n+x\n\\ No newline at end of file\n"
    )
    replace = {"content": text[2:], "mode": "replace", "expected_sha256": sha256(text.encode())}
    assert "@@ -1,4 +1,3 @@\n-1\n" in await preview(rig, "local_write", path="a", **replace)
    for path, old in (("a", "absent"), ("missing", "5"), ("../axlr.json", "api_listen")):
        assert await preview(rig, "local_edit", path=path, old_text=old, new_text="") is None
    assert sorted(file.name for file in rig.workspace.iterdir()) == ["a", "link"]


texts = st.lists(st.sampled_from(["a\n", "a\n", "b\n", "c\r\n", "\u2028\n", "d"]), max_size=14).map("".join)


@settings(max_examples=50)
@given(texts, texts, texts, texts)
def test_git_can_apply_a_preview(shared, head, old, new, tail):
    assume(old != new)
    (shared.workspace / "patched").write_bytes((head + old + tail).encode())
    diff = unified_diff("patched", head + old + tail, head + new + tail)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=shared.workspace, check=True)
    assert (shared.workspace / "patched").read_bytes().decode() == head + new + tail


def test_the_preview_of_a_huge_change_is_bounded_and_says_so():
    diff = shortened(unified_diff("a", "a\nb\n" * 250_000, "b\nc\n" * 250_000))
    assert len(diff) < MAX_DIFF_CHARACTERS + 100
    assert diff.endswith("more characters are not shown\n")
