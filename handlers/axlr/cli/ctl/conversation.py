"""`send`, `withdraw` and `review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

import click

from axlr.cli.ctl import lookup, views
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.turns import attach_option, prompt_text

if TYPE_CHECKING:
    from axlr_contract.models import Attachment


@click.command()
@click.argument("prompt")
@click.option("-s", "--session", metavar="SESSION", default="last", show_default=True, help="Its id, or `last`.")
@click.option("--after-turn", is_flag=True, help="Let the running turn end first, and then start another.")
@attach_option
@pass_ctl
def send(ctl: Ctl, prompt: str, session: str, after_turn: bool, attach: tuple[Path, ...]) -> None:
    """Send a message without waiting for the answer. A running turn gets it after its current step.

    In a resting session it starts a turn. A PROMPT of - is read from stdin.

    \b
    Examples:
      axlrctl send "use pytest, not unittest"
      axlrctl send --after-turn --session 3fa4c2d1 "then update the changelog"
    """
    from axlr.client.inputs import attachments_field

    session_id = lookup.session_id(ctl.client, session)
    sent = ctl.client.send_message(
        session_id,
        prompt=prompt_text(prompt),
        attachments=cast("list[Attachment]", attachments_field(attach)) or None,
        when="after_turn" if after_turn else None,
    )
    short = lookup.short(session_id)
    take_back = f"Queued. To take it back: axlrctl withdraw --session {short} {lookup.short(sent.message_id)}"
    ctl.result(sent, take_back if sent.queued else f"Started a turn. To follow it: axlrctl resume {short}")


@click.command()
@click.argument("identifier", metavar="ID")
@click.option("-s", "--session", metavar="SESSION", default="last", show_default=True, help="Its id, or `last`.")
@pass_ctl
def withdraw(ctl: Ctl, identifier: str, session: str) -> None:
    """Take back a queued message or a remembered approval. `axlrctl show` lists both, with their ids.

    \b
    Example:
      axlrctl withdraw --session 3fa4c2d1 7c1e09b2
    """
    head = ctl.client.get_session(lookup.session_id(ctl.client, session), max_messages=0)
    messages, grants = [each.message_id for each in head.queued], [each.grant_id for each in head.grants]
    found = lookup.complete(identifier, "queued message or grant", lambda: messages + grants, "show")
    if found in grants:
        ctl.client.withdraw_grant(head.id, found)
    else:
        ctl.client.withdraw_message(head.id, found)
    ctl.result({"withdrawn": found}, "Withdrawn.")


@click.command()
@click.argument("call")
@click.argument("finding", type=click.Choice(["happened", "did-not-happen"]))
@click.option("--note", help="What you found. It is kept on the call, and the model is told.")
@pass_ctl
def review(ctl: Ctl, call: str, finding: Literal["happened", "did-not-happen"], note: str | None) -> None:
    """Record whether an uncertain CALL had its effect. It never runs again, and rules hold again for its tool.

    \b
    Examples:
      axlrctl calls --unreviewed
      axlrctl review 7c1e09b2 happened --note "the refund is in the ledger"
    """
    reviewed = ctl.client.review_tool_call(
        lookup.call_id(ctl.client, call), finding="happened" if finding == "happened" else "did_not_happen", note=note
    )
    ctl.result(reviewed, f"{views.call_in_full(reviewed)}\n{views.call_outcome(reviewed)}")
