"""Where Python itself behaves otherwise on Windows."""

import asyncio
import runpy
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from axlr.core.values import new_id, timestamp
from axlr.store.sqlite import uri_of
from axlr.system import clock, events
from tests.support.waiting import PATIENCE


def output_of(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE, **options).stdout.strip()


def test_ids_and_times_are_in_order_while_pythons_clock_stands_still(monkeypatch):
    assert clock.time_ns() == pytest.approx(time.time_ns(), abs=PATIENCE * 1e9)
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    made = [(time.sleep(0.001), new_id(), timestamp())[1:] for _ in range(20)]
    for values in zip(*made, strict=True):
        assert list(values) == sorted(set(values))


def test_a_console_is_a_terminal_and_nul_is_none():
    script = """
import sys
from axlr.system.terminal import is_terminal
print([is_terminal(stream) for stream in (sys.stdin, sys.stdout, open("CONIN$"), open("CONOUT$", "w"))])
"""
    said = output_of(script, stdin=subprocess.DEVNULL, creationflags=subprocess.CREATE_NO_WINDOW)
    assert said == b"[False, False, True, True]"


def test_a_store_opens_by_a_path_that_begins_with_two_backslashes(tmp_path):
    (file := tmp_path / "é 100%#.db").touch()
    with closing(sqlite3.connect(uri_of(Path(f"\\\\?\\{file}"), "rw"), uri=True)) as store:
        store.execute("CREATE TABLE made (x)")
    assert file.stat().st_size


def test_a_reset_is_logged_only_if_our_own_code_let_it_escape(caplog):
    class Reset(socket.socket):
        def shutdown(self, how):
            raise ConnectionResetError("the peer's")

    def ours():
        raise ConnectionResetError("ours")

    async def main():
        loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()
        with Reset(fileno=near.detach()) as reset, far:
            (await loop.connect_accepted_socket(asyncio.Protocol, reset))[0].close()
            loop.call_soon(ours)
            await asyncio.sleep(0)

    events.run_server(main())
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["ours"]


def test_a_checkout_is_found_in_a_folder_of_any_name(tmp_path):
    root = tmp_path / "é 日本"
    (packages := root / ".venv/Lib/site-packages").mkdir(parents=True)
    (root / "handlers").mkdir()
    (root / "handlers/found.py").write_text("print('found')")
    (root / "dev").write_bytes((Path(__file__).parents[2] / "dev").read_bytes())
    (packages / "_editable_impl_axlr_serve.pth").write_bytes(bytes(root / "handlers"))
    runpy.run_path(str(root / "dev"))["make_links_relative"](packages)
    assert output_of("import site, sys; site.addsitedir(sys.argv[1]); import found", packages) == b"found"
