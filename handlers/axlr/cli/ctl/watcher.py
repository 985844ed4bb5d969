"""A turn as it happens in the terminal: the answer on stdout, and calls, questions and notices on stderr."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from axlr.cli.ctl import layout, views
from axlr.cli.ctl.context import Ctl, Exit
from axlr.cli.ctl.decisions import NotAppliedError, ask, decide, may_approve
from axlr.cli.ctl.escaping import one_line
from axlr.cli.ctl.lookup import at_revision, short
from axlr.cli.ctl.streams import ANSWER, THOUGHT, Source, Streams
from axlr.client.errors import RefusedError
from axlr.client.turns import LOOK_AGAIN, Approval, Terms, Turn, Verdict
from axlr.system.terminal import is_terminal
from axlr_contract.deferred import models


class Watcher:
    def __init__(self, ctl: Ctl, *, yes: bool, wait: bool) -> None:
        self._ctl, self._yes = ctl, yes
        approver = may_approve(ctl.client.get_info())
        if yes and not approver:
            raise click.ClickException("--yes needs the role approver; leave it out, or use --wait")
        self._decides = approver and not wait
        self._waits = wait or (not approver and ctl.interactive)
        self.session_id: str | None = None
        self.streams = Streams()
        self.asking: Callable[[], AbstractContextManager[None]] = nullcontext
        """Has the keyboard free for a question."""
        self.under_way = threading.Event()
        """Set by each event, so the server has the prompt by then."""
        self._structured = self._answered = False
        self._shown_through = 0
        self._catching_up = False

    def run(self, prompt: str, terms: Terms, files: Sequence[Path] = (), schema: dict[str, Any] | None = None) -> Exit:
        self._structured = schema is not None
        run = partial(self._ctl.client.run, prompt, session_id=self.session_id, **terms)
        return self._watch(partial(run, attachments=files, output_type=schema))

    def resume(self) -> Exit:
        return self._watch(partial(self._ctl.client.resume, str(self.session_id)))

    def catch_up(self) -> Exit:
        """As `resume`, from the last event that was shown."""
        self._catching_up = True
        try:
            return self.resume()
        finally:
            self._catching_up = False

    def _watch(self, drive: Callable[..., Turn]) -> Exit:
        self._answered = False
        try:
            turn = drive(approve=self._approve, on_event=self._show, wait=self._waits)
            if turn.answer and not self._answered and not self._ctl.json:  # it was streamed before this began to follow
                self._answer(turn.answer)
        except KeyboardInterrupt:
            self.streams.end()
            click.echo(err=True)
            self._cancel()
            return Exit.CANCELLED
        except RefusedError as refusal:
            if not (self._decides and refusal.code == "forbidden" and "distinct_approver" in refusal.message):
                raise
            self._notice(refusal.message, fg="yellow")
            turn = self._ctl.client.resume(str(self.session_id))
        finally:
            self.streams.end()
        if self._ctl.json:
            self._ctl.print_json(turn)
        elif self._structured and turn.status == "complete":
            self._ctl.print_json(turn.output)
        return self._conclude(turn)

    def _cancel(self) -> None:
        client, session = self._ctl.client, self.session_id
        if session is None:
            return
        with suppress(RefusedError):  # it has ended by itself
            at_revision(
                client, session, lambda revision: client.cancel_session_turn(session, expected_revision=revision)
            )
            for _ in client.events(
                session, after=client.get_session(session, max_messages=0).last_sequence, follow=False
            ):
                pass
            self._notice(views.INTERRUPTIONS["cancelled"], fg="yellow")

    def _conclude(self, turn: Turn) -> Exit:
        if turn.error:
            self._notice(f"The turn failed: {turn.error.message} ({turn.error.code})", fg="red")
            return Exit.FAILED
        if turn.reason:
            self._notice(views.INTERRUPTIONS.get(turn.reason, turn.reason), fg="yellow")
        if turn.pending:
            call, session = short(turn.pending[0].call_id), short(turn.session_id)
            self._notice(f"The turn waits for a decision: axlrctl approve {call}, or axlrctl resume {session}")
        if turn.awaiting:
            tool, session = turn.awaiting[0].tool, short(turn.session_id)
            self._notice(f"The turn waits for the program that runs {tool}. To give it up: axlrctl cancel {session}")
        if turn.reason:
            return Exit.UNCERTAIN if turn.reason == "uncertain" else Exit.INTERRUPTED
        if turn.usage and (spent := views.usage(turn.usage)):
            self._notice(spent, dim=True)
        if turn.pending or turn.awaiting:
            return Exit.WAITING
        return Exit.INTERRUPTED if turn.status == "interrupted" else Exit.OK

    def _approve(self, call: models.Call) -> Verdict:
        self.streams.end()
        unasked = not self._decides or (self._yes and not call.warning)
        with nullcontext() if unasked else self.asking():
            click.echo(views.call_in_full(call), err=True)
            verdict = True if unasked else ask(self._ctl, call)
        if not self._decides:
            if self._waits:
                self._notice(f"Waiting for an approver: axlrctl approve {short(call.call_id)}", dim=True)
            return None
        return None if verdict is None else self._decide(call, verdict)

    def _decide(self, call: models.Call, verdict: Verdict) -> Any:
        try:
            decide(self._ctl, call, verdict)
        except NotAppliedError as late:
            self._notice(late.message, fg="yellow")
        except RefusedError as refusal:
            if refusal.code == "invalid_state":  # the turn is being cancelled, which the client knows how to follow
                return verdict
            if not isinstance(verdict, Approval) or "distinct_approver" in refusal.message:
                raise
            self._notice(f"The call still waits: {refusal}", fg="red")
        return LOOK_AGAIN

    def _show(self, event: models.Event) -> None:
        if self._catching_up:
            self._catching_up = False
            for missed in self._ctl.client.events(event.session_id, after=self._shown_through):
                if missed.sequence >= event.sequence:
                    break
                self._show(missed)
        self.session_id, self._shown_through = event.session_id, event.sequence
        self.under_way.set()
        match event.type:
            case "text.delta" if not self._ctl.json:
                self._answer(event.payload.text)
            case "reasoning.delta" if is_terminal(sys.stderr):
                self.streams.write(event.payload.text, THOUGHT)
            case "tool.requested":
                self._notice(f"→ {event.payload.tool} {views.gist(event.payload.arguments)}", dim=True)
            case "approval.decision" if event.payload.decision == "approve":
                self._notice(f"Approved by {event.payload.approver}.", dim=True)
            case "tool.completed":
                done = event.payload
                colour = "red" if done.result.is_error else "green"
                self._notice(f"← {done.tool} {views.outcome(done.status, done.result)}", fg=colour)
            case "tool.output":
                self._show_output(event.payload)
            case "tool.progress" if is_terminal(sys.stderr):
                self._notice(f"  … {views.progress(event.payload)}", dim=True)
            case "child.updated" if event.payload.status == "streaming":
                child = event.payload
                self._notice(f"  … {child.agent} is at work in session {short(child.child_id)}", dim=True)
            case "input.delivered":
                self._notice("The model is given a new message.", dim=True)
            case "turn.restarted":
                self._notice("The server restarted. The model begins its unfinished reply again.", fg="yellow")
            case "context.compacted":
                self._notice(event.payload.message, dim=True)

    def _show_output(self, output: models.ToolOutputPayload) -> None:
        """Each line has a margin, so none can pass for our own. A progress bar gets a line for each of its states."""
        source = Source(f"{output.call_id} {output.stream}", margin=layout.MARGIN)
        self.streams.write(re.sub(r"\r+\n?", "\n", output.text), source)
        if output.skipped:
            self._notice(f"  … {output.skipped:,} characters are not shown", dim=True)

    def _answer(self, text: str) -> None:
        self._answered = True
        self.streams.write(text, Source("unchecked answer") if self._structured else ANSWER)

    def _notice(self, text: str, **style: Any) -> None:
        self.streams.end()
        click.echo("\n".join(layout.sentence(one_line(text), **style)), err=True)
