"""Tools, calls and decisions. CALL is an id or its last characters."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from axlr.cli.ctl import lookup, views
from axlr.cli.ctl.context import Ctl, Exit, pass_ctl
from axlr.cli.ctl.sessions import limit_option
from axlr.client.errors import RefusedError

if TYPE_CHECKING:
    from axlr.client.turns import Verdict
    from axlr_contract.models import Call


@click.command()
@click.argument("call", required=False)
@click.option("--status", help="Only calls with this status, such as running, completed or failed.")
@click.option("--pending", "status", flag_value="pending_approval", help="Only calls that wait for a decision.")
@click.option("--uncertain", "status", flag_value="uncertain", help="Only calls whose effect is not known.")
@click.option("--unreviewed", is_flag=True, help="Only uncertain calls that nobody has reviewed.")
@click.option("-s", "--session", metavar="SESSION", help="Only this session's calls.")
@click.option("--tool", help="Only calls of this tool.")
@click.option("-a", "--agent", help="Only this agent's calls.")
@click.option("--owner", help="Only this principal's.")
@limit_option
@pass_ctl
def calls(ctl: Ctl, /, call: str | None, session: str | None, limit: int, unreviewed: bool, **filters: Any) -> None:
    """List calls, newest first, or show one CALL in full with its diff and result.

    \b
    Examples:
      axlrctl calls --pending
      axlrctl calls 7c1e09b2
    """
    client = ctl.client
    if call is not None:
        one = client.get_tool_call(lookup.call_id(client, call))
        if ctl.json:
            ctl.print_json(one)
        else:
            click.echo(f"{views.call_in_full(one)}\n{views.call_outcome(one)}")
        return
    session = lookup.session_id(client, session) if session is not None else None
    listed = client.iter_tool_calls(
        session_id=session, reviewed=False if unreviewed else None, order="newest", **filters
    )
    found = list(islice(listed, limit or None))
    rows = (
        [
            views.listed_id(one.call_id),
            one.status + " !" * bool(one.warning and one.status == "pending_approval"),
            views.local_time(one.created_at),
            one.owner,
            f"{one.tool} {views.gist(one.arguments)}",
        ]
        for one in found
    )
    ctl.table({"calls": found}, ["id", "status", "created", "owner", "call"], rows, "No such calls.")


@click.command()
@click.argument("call", required=False)
@click.option("--reason", help="Kept with the decision.")
@click.option("--remember", is_flag=True, help="Let the session's later calls of this kind run unasked.")
@click.option("--edit", metavar="JSON", help="Run it with these fields changed. A null removes a field.")
@click.option("-y", "--yes", is_flag=True, help="Approve even a call that has a warning, without asking.")
@click.option("--wait", is_flag=True, help="Wait for the call's result, and show it.")
@pass_ctl
def approve(
    ctl: Ctl, call: str | None, reason: str | None, remember: bool, edit: str | None, yes: bool, wait: bool
) -> Exit:
    """Approve a CALL, which then runs at most once. Without one, show each pending call in turn and ask.

    \b
    Examples:
      axlrctl approve
      axlrctl approve 7c1e09b2 --wait
      axlrctl approve 7c1e09b2 --remember
      axlrctl approve 7c1e09b2 --edit '{"amount": 20}'
    """
    from axlr.cli.ctl.decisions import ask, edited
    from axlr.client.turns import Approval

    if call is None:
        if yes or wait or reason or remember or edit is not None:
            raise click.UsageError("--yes, --wait, --reason, --remember and --edit need a CALL")
        _work_through_inbox(ctl)
        return Exit.OK
    one = _shown(ctl, lookup.call_id(ctl.client, call))
    verdict = ask(ctl, one) if one.warning and one.status == "pending_approval" and not yes else True
    if verdict is None:
        ctl.note("The call still waits. To approve it in spite of the warning, add --yes.")
        return Exit.WAITING
    if verdict is True:
        verdict = Approval(remember=remember, arguments=None if edit is None else edited(one.arguments, edit))
    return _decide(ctl, one, verdict, reason, wait=wait)


@click.command()
@click.argument("call")
@click.option("--reason", help="Why. The model is told, and can try another way.")
@pass_ctl
def deny(ctl: Ctl, call: str, reason: str | None) -> Exit:
    """Deny a CALL. Its turn goes on without it.

    \b
    Example:
      axlrctl deny 7c1e09b2 --reason "keep that file"
    """
    return _decide(ctl, _shown(ctl, lookup.call_id(ctl.client, call)), False, reason)


@click.command()
@click.argument("name", required=False)
@click.option("--origin", type=click.Choice(["local", "mcp"]), help="Only built-in tools, or only MCP servers'.")
@pass_ctl
def tools(ctl: Ctl, name: str | None, origin: Any) -> None:
    """List the allowed tools, or show the one called NAME with its schema.

    \b
    Examples:
      axlrctl tools
      axlrctl tools local_edit
    """
    listed = ctl.client.list_tools(origin=origin)
    if name is None:
        rows = (
            [one.name, "yes" if one.available else "no", " ".join((one.unavailable_reason or one.description).split())]
            for one in listed.tools
        )
        ctl.table(listed, ["name", "available", "description"], rows, "No tools.")
        return
    tool = next((one for one in listed.tools if one.name == name), None)
    if tool is None:
        raise click.ClickException(f"there is no tool {name!r}; see `axlrctl tools`")
    if not ctl.json:
        ctl.say(f"{tool.description.strip()}\n")
    ctl.print_json(tool if ctl.json else tool.schema_)


def _shown(ctl: Ctl, call_id: str) -> "Call":
    call = ctl.client.get_tool_call(call_id)
    click.echo(views.call_in_full(call), err=True)
    return call


def _decide(ctl: Ctl, call: "Call", verdict: "Verdict", reason: str | None = None, *, wait: bool = False) -> Exit:
    from axlr.cli.ctl.decisions import decide

    receipt = decide(ctl, call, verdict, reason)
    if not wait:
        ctl.result(receipt, "Denied." if verdict is False or isinstance(verdict, str) else "Approved.")
        return Exit.OK
    with ctl.progress(f"Running {call.tool}"):
        ended = ctl.client.wait_for_call(call.call_id)
    ctl.result(ended, views.call_outcome(ended))
    return {"completed": Exit.OK, "uncertain": Exit.UNCERTAIN}.get(ended.status, Exit.FAILED)


def _work_through_inbox(ctl: Ctl) -> None:
    from axlr.cli.ctl.decisions import NotAppliedError, ask, what_became_of

    inbox = [call.call_id for call in ctl.client.iter_tool_calls(status="pending_approval")]
    if not inbox:
        ctl.note("No call waits for a decision.")
    for call_id in inbox:
        try:
            call = _shown(ctl, call_id)
            if call.status != "pending_approval":
                ctl.note(f"Skipped: {what_became_of(call)}")
            elif (verdict := ask(ctl, call)) is not None:
                _decide(ctl, call, verdict)
        except NotAppliedError as late:
            ctl.note(late.message, fg="yellow")
        except RefusedError as refusal:
            if refusal.status not in (404, 409):
                raise
            ctl.note(str(refusal), fg="yellow")
