"""Asking a person about a call, and sending what they decide."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from axlr.cli.ctl import layout
from axlr.cli.ctl.context import Ctl
from axlr.cli.ctl.escaping import escaped_json
from axlr.client.errors import RefusedError
from axlr.client.turns import Approval, Verdict, decision
from axlr.system.terminal import is_terminal
from axlr_contract.deferred import models


class NotAppliedError(click.ClickException):
    """The call is no longer as it was shown."""


def may_approve(me: models.Info) -> bool:
    return bool({"approver", "own_approver", "admin"} & set(me.roles))


def decide(ctl: Ctl, call: models.Call, verdict: Verdict, reason: str | None = None) -> models.DecisionReceipt:
    """At the revision that was shown, so that a call which has changed since is refused."""
    fields: dict[str, Any] = {"reason": reason} | decision(call, verdict)
    try:
        return ctl.client.decide_tool_call(**fields)
    except RefusedError as refusal:
        if refusal.code not in ("stale_revision", "invalid_state"):
            raise
        now = ctl.client.get_tool_call(call.call_id)
        if now.status == "pending_approval" and refusal.code == "invalid_state":
            raise
        yours = "approval" if fields["decision"] == "approve" else "denial"
        raise NotAppliedError(f"Your {yours} was not applied: {what_became_of(now)}") from None


def what_became_of(call: models.Call) -> str:
    if call.status == "pending_approval":
        return "the call has changed since it was shown, and still waits."
    if not (call.decision and call.approver):
        return f"the call is already {call.status.replace('_', ' ')}."
    verb = "denied" if call.decision == "deny" else "edited and approved" if call.edited_by else "approved"
    return f"{call.approver} has already {verb} this call{f' ({escaped_json(call.reason)})' if call.reason else ''}."


def edited(arguments: dict[str, Any], typed: str) -> dict[str, object]:
    """The fields of a JSON object take the place of the call's own, and null removes one."""
    changes = _json_object(typed, 'give the fields to change as a JSON object, such as {"path": "other.txt"}')
    return {name: value for name, value in (arguments | changes).items() if value is not None or name not in changes}


def ask(ctl: Ctl, call: models.Call) -> Verdict:
    """Reads the verdict on the call that was just shown. The end of the input decides nothing."""
    always = " [a]lways in this session," if call.session_id else ""
    arguments: dict[str, Any] | None = None
    while True:
        ctl.discard_typed_ahead()
        question = f"Approve? [y]es, [n]o, n REASON, [l]ater,{always} [e]dit:"
        click.echo("\n".join(layout.sentence(question, rest="  ", bold=True)) + " ", nl=False, err=True)
        line = sys.stdin.readline()
        if not (line and ctl.interactive):
            click.echo(err=True)
        word, _, rest = line.strip().partition(" ")
        try:
            match word.lower(), rest.strip():
                case (("l" | "later"), _):
                    return None
                case "", _ if not line:
                    return None
                case (("y" | "yes"), ""):
                    return True if arguments is None else Approval(arguments=arguments)
                case (("a" | "always"), "") if always:
                    return Approval(remember=True, arguments=arguments)
                case (("n" | "no"), reason):
                    return reason or False
                case (("e" | "edit"), "") if ctl.interactive and is_terminal(sys.stdout):
                    arguments = _in_editor(call.arguments if arguments is None else arguments) or arguments
                    if arguments is not None:
                        click.echo("\n".join(["Your version:", *layout.fields(arguments)]), err=True)
                case (("e" | "edit"), changes):
                    return Approval(arguments=edited(call.arguments if arguments is None else arguments, changes))
        except click.ClickException as fault:
            ctl.note(fault.message, fg="red")


def _in_editor(arguments: dict[str, Any]) -> dict[str, Any] | None:
    saved = click.edit(escaped_json(arguments, indent=2), extension=".json")
    return None if saved is None else _json_object(saved, "what you saved is not a JSON object, so nothing is changed")


def _json_object(text: str, fault: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise click.ClickException(fault)
    return value
