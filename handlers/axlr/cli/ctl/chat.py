"""`chat`: turn after turn in one session."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Unpack

import click

from axlr.cli.ctl import lookup, sessions
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.turns import choosing, deciding
from axlr.client.errors import ClientError, RefusedError
from axlr.system.terminal import is_terminal

if TYPE_CHECKING:
    from axlr.cli.ctl.editor import Editor
    from axlr.cli.ctl.watcher import Watcher
    from axlr.client.turns import Terms
    from axlr_contract.models import SentMessage

Follow = Callable[[Callable[[], object]], object]
"""Runs what follows a turn."""

_HELP = """\
/model NAME   use another model from the next prompt on
/new          start a new session
/resume       go on with a paused turn
/cancel       give up a paused turn
/clear        start the model's context afresh
/pack         summarise the model's context
/exit         leave (or Ctrl-D); Ctrl-C cancels a running turn
Alt-Enter, or \\ at the end, starts another line. Start with // to send a /.
Up and Ctrl-R find earlier prompts. What you enter during a turn joins it."""


@click.command()
@choosing
@deciding
@click.pass_context
@pass_ctl
def chat(
    ctl: Ctl, context: click.Context, /, session: str | None, yes: bool, wait: bool, **terms: Unpack["Terms"]
) -> None:
    """Hold a conversation. Type /help in it for its commands.

    \b
    Examples:
      axlrctl chat
      axlrctl chat --session last
    """
    from axlr.cli.ctl.watcher import Watcher

    watcher = Watcher(ctl, yes=yes, wait=wait)
    read: Callable[[], str | None] = partial(_read, ctl)
    follow: Follow = operator.call
    if ctl.interactive:
        ctl.note("Type a prompt, /help or /exit.", dim=True)
    if ctl.interactive and is_terminal(sys.stdout) and is_terminal(sys.stderr):
        from axlr.cli.ctl.editor import Editor

        editor = Editor(ctl)
        watcher.asking, watcher.streams.show_draft = editor.set_aside, editor.show_draft
        read, follow = editor.read, partial(_follow_and_listen, ctl, watcher, editor)
    if session is not None:
        watcher.session_id = lookup.session_id(ctl.client, session)
        follow(watcher.resume)
    while (line := read()) not in (None, "/exit", "/quit"):
        try:
            _obey(ctl, context, watcher, follow, str(line), terms)
        except (RefusedError, click.ClickException) as refusal:
            ctl.note(str(refusal), fg="red")
    if watcher.session_id:
        ctl.note(f"To continue: axlrctl chat --session {lookup.short(watcher.session_id)}", dim=True)


def _follow_and_listen(ctl: Ctl, watcher: "Watcher", editor: "Editor", turn: Callable[[], object]) -> None:
    """Lines that are entered meanwhile are sent in their order. One that just misses the turn starts the next."""
    from concurrent.futures import ThreadPoolExecutor

    sent: list[SentMessage] = []

    def send(line: str) -> None:
        watcher.under_way.wait()
        try:
            if watcher.session_id is None:
                raise ClientError("there is no session")
            sent.append(ctl.client.send_message(watcher.session_id, prompt=_prompt_in(ctl, line)))
        except ClientError as error:
            ctl.note(f"Your message was not sent, and is in the history: {error}", fg="red")

    watcher.under_way.clear()
    while True:
        with ThreadPoolExecutor(1) as sender, editor.during_turn(lambda line: sender.submit(send, line)):
            try:
                turn()
            finally:
                watcher.under_way.set()
                sender.submit(lambda: None).result()  # what the sender prints goes above the editor
        if not any(_began_a_turn(ctl, message) for message in sent):
            return
        sent.clear()
        turn = watcher.catch_up


def _began_a_turn(ctl: Ctl, message: "SentMessage") -> bool:
    """One that was queued during a cancel does so when that has ended."""
    return not message.queued or ctl.client.get_session(message.session_id, max_messages=0).status == "streaming"


def _prompt_in(ctl: Ctl, line: str) -> str:
    """Several lines on a terminal may be pasted code, which keeps its slashes."""
    return line if ctl.interactive and "\n" in line else line.removeprefix("/")


def _read(ctl: Ctl) -> str | None:
    lines: list[str] = []
    while True:
        try:
            line = input(("… " if lines else "> ") * ctl.interactive)
        except EOFError:
            click.echo(err=True, nl=ctl.interactive)
            return None
        except KeyboardInterrupt:
            click.echo(err=True)
            lines.clear()
            continue
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            return "\n".join(lines).strip()


def _obey(ctl: Ctl, context: click.Context, watcher: "Watcher", follow: Follow, line: str, terms: "Terms") -> None:
    commands = {"/clear": sessions.clear, "/pack": sessions.pack, "/cancel": sessions.cancel}
    match line.split():
        case []:
            pass
        case [first, *_] if first.startswith("//") or _prompt_in(ctl, line) == line:
            follow(partial(watcher.run, _prompt_in(ctl, line), terms))
        case ["/model", name]:
            terms["model"] = name
        case ["/new"]:
            watcher.session_id = None
        case ["/resume" | "/clear" | "/pack" | "/cancel"] if watcher.session_id is None:
            ctl.note("There is no session yet. Send a prompt first.")
        case ["/resume"]:
            follow(watcher.resume)
        case [name] if name in commands:
            context.invoke(commands[name], session=watcher.session_id)
        case _:
            click.echo(_HELP, err=True)
