"""The line editor of `chat`. Between turns it runs on the main thread, and during one on a thread of its own."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

import click
import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy

from axlr.cli.ctl import layout
from axlr.cli.ctl.context import Ctl
from axlr.cli.ctl.escaping import prose
from axlr.system.terminal import interrupt

_WORKING = "Enter sends a message; Ctrl-C cancels."
_CALL_WAITS = "A call waits. Send or clear this line."
_NO_COMMANDS = "Commands work when the turn has ended."


def is_command(line: str) -> bool:
    return line.startswith("/") and not line.startswith("//") and "\n" not in line


class Editor:
    def __init__(self, ctl: Ctl) -> None:
        self._send: Callable[[str], object] | None = None
        """Takes the lines that are entered during a turn."""
        self._typed, self._hint = "", _WORKING
        self._draft: list[str] = []
        self._terminal = sys.stdout
        self._running = ExitStack()
        self._blank = threading.Event()
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            multiline=True,
            prompt_continuation="… ",
            history=_history(ctl),
            key_bindings=self._keys(),
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        self._session.default_buffer.on_text_changed += lambda _: self._note_typing()

    def read(self) -> str | None:
        """None at the end of the input."""
        while True:
            typed, self._typed = self._typed, ""
            try:
                line = self._session.prompt(default=typed).strip()
            except EOFError:
                return None
            except KeyboardInterrupt:
                continue
            self._echo(line)
            return line

    @contextmanager
    def during_turn(self, send: Callable[[str], object]) -> Iterator[None]:
        self._send = send
        try:
            self._start()
            yield
        finally:
            self._running.close()
            self._send = None

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For a question. A line that has been begun is finished first, or its last letters would be the answer."""
        self._hint = _CALL_WAITS
        self._session.app.invalidate()
        self._blank.wait()
        self._running.close()
        yield
        self._start()

    def show_draft(self, rows: list[str]) -> None:
        self._draft = rows
        self._session.app.invalidate()

    def _start(self) -> None:
        """Until `_running` is closed, whatever is printed goes above the line."""
        app, started = self._session.app, threading.Event()

        def begin() -> None:
            self._note_typing()
            started.set()

        def run() -> None:
            try:
                self._session.prompt(
                    default=self._typed, pre_run=begin, handle_sigint=False, set_exception_handler=False
                )
            except EOFError:  # the terminal is gone
                pass
            finally:
                self._typed = self._session.default_buffer.text
                self._blank.set()
                started.set()

        def stop() -> None:
            if app.loop:
                app.loop.call_soon_threadsafe(app.exit)
            thread.join()

        self._hint = _WORKING
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._running.callback(stop)
        started.wait()
        above = cast("TextIO", self._running.enter_context(StdoutProxy(sleep_between_writes=0.03, raw=True)))
        self._running.enter_context(redirect_stdout(above))
        self._running.enter_context(redirect_stderr(above))

    def _echo(self, text: str) -> None:
        """Not through `sys.stdout`, which the main thread swaps as a turn begins and ends."""
        for index, line in enumerate(prose(text).split("\n")):
            click.echo("\n".join(layout.sentence(line, "… " if index else "> ", "  ", bold=True)), self._terminal)

    def _note_typing(self) -> None:
        if self._session.default_buffer.text:
            self._blank.clear()
        else:
            self._blank.set()

    def _prompt(self) -> StyleAndTextTuples:
        if self._send is None:
            return [("bold", "> ")]
        return [("", "".join(f"{row}\n" for row in self._draft)), ("italic", f"{self._hint}\n"), ("bold", "> ")]

    def _keys(self) -> KeyBindings:
        keys, in_turn = KeyBindings(), Condition(lambda: self._send is not None)

        @keys.add("enter", filter=~is_searching)
        @keys.add("c-j", filter=~is_searching)  # what Enter becomes when it is typed before the editor is up
        def enter(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            line = buffer.text.strip()
            if buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif self._send is None:
                buffer.validate_and_handle()
            elif line == "/cancel":
                buffer.text = ""
                interrupt()  # Raw mode keeps the terminal from doing it.
            elif is_command(line):
                self._hint = _CALL_WAITS if self._hint == _CALL_WAITS else _NO_COMMANDS
            else:
                if line:
                    run_in_terminal(lambda: self._echo(line))
                    self._send(line)
                buffer.reset(append_to_history=True)
                self._note_typing()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-c", filter=in_turn)
        def cancel(event: KeyPressEvent) -> None:
            if event.current_buffer.text:
                event.current_buffer.text = ""
            else:
                interrupt()

        @keys.add("c-d", filter=in_turn)
        def delete(event: KeyPressEvent) -> None:
            event.current_buffer.delete()

        return keys


def _history(ctl: Ctl) -> History:
    path = platformdirs.user_data_path("axlr", appauthor=False) / "chat_history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.chmod(0o600)
    except OSError as error:
        ctl.note(f"The history is not saved: {path}: {error.strerror}", fg="yellow")
        return InMemoryHistory()
    return FileHistory(path)
