"""Searching sessions, and keeping the workspace index."""

import time
from typing import TYPE_CHECKING

import click

from axlr.cli.ctl import views
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.groups import TableGroup
from axlr.cli.ctl.table import SEARCH_COMMANDS
from axlr.client.errors import RefusedError

if TYPE_CHECKING:
    from axlr_contract.models import ActionResult, WorkspaceIndex

POLL_SECONDS = 0.2


@click.group(cls=TableGroup, table=SEARCH_COMMANDS, default="query", subcommand_metavar="WORDS... | COMMAND")
def search() -> None:
    """Search your sessions for WORDS, or look after the embeddings.

    \b
    Examples:
      axlrctl search the flaky upload test
      axlrctl search query coverage        search for a word that is also a command
    """


@click.command()
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="The most hits.")
@pass_ctl
def query(ctl: Ctl, words: tuple[str, ...], limit: int) -> None:
    """Search your own sessions, best hit first. Any text is just words: there is no search syntax."""
    found = ctl.client.search_sessions(" ".join(words), limit=limit)
    if ctl.json:
        ctl.print_json(found)
        return
    for hit in found.hits:
        message = f" #{hit.message_seq}" if hit.message_seq else ""
        place = f"{views.listed_id(hit.session_id)}{message}  {views.local_time(hit.time)}"
        ctl.say(f"{place}  {' '.join((hit.title or '').split())}".rstrip(), bold=True)
        ctl.say(f"  {' '.join(hit.excerpt.split())}")
    if not found.hits:
        ctl.note("No hits.")
    if not found.complete:
        ctl.note("Part of the search did not finish, so there may be more.", dim=True)


@click.group(invoke_without_command=True)
@click.pass_context
def index(context: click.Context) -> None:
    """Build, update or inspect the index behind the tool workspace_search.

    \b
    Examples:
      axlrctl index rebuild
      axlrctl index update --no-wait
    """
    if context.invoked_subcommand is None:
        context.invoke(status)


_no_wait = click.option("--no-wait", is_flag=True, help="Return once it has started.")


@index.command()
@_no_wait
@pass_ctl
def rebuild(ctl: Ctl, no_wait: bool) -> None:
    """Index every file afresh."""
    _after_start(ctl, ctl.client.index_workspace(), no_wait=no_wait)


@index.command()
@_no_wait
@pass_ctl
def update(ctl: Ctl, no_wait: bool) -> None:
    """Index changed files, and drop deleted ones."""
    _after_start(ctl, ctl.client.update_workspace_index(), no_wait=no_wait)


@index.command()
@click.option("--wait", is_flag=True, help="If it is being built, show the progress until it is done.")
@pass_ctl
def status(ctl: Ctl, wait: bool) -> None:
    """Show the index's size and its last run."""
    _report(ctl, _await_index(ctl) if wait else ctl.client.get_workspace_index())


def _after_start(ctl: Ctl, started: "ActionResult", *, no_wait: bool) -> None:
    if no_wait:
        ctl.result(started, started.message)
        return
    ctl.note(started.message)
    try:
        state = _await_index(ctl)
    except RefusedError as refusal:
        if refusal.code != "not_implemented":  # A host that does its own indexing reports no progress.
            raise
    else:
        _report(ctl, state)


def _await_index(ctl: Ctl) -> "WorkspaceIndex":
    with ctl.progress("Indexing") as advance:
        while (state := ctl.client.get_workspace_index()).status == "running":
            if state.progress:
                advance(state.progress.done_files, state.progress.total_files)
            time.sleep(POLL_SECONDS)
    return state


def _report(ctl: Ctl, state: "WorkspaceIndex") -> None:
    lines = [f"{state.status}: {state.files:,} files in {state.chunks:,} chunks"]
    if state.progress and state.status == "running":
        lines.append(f"{state.progress.done_files:,} of {state.progress.total_files:,} files done")
    if run := state.last_run:
        counts = (
            f"{count:,} {name.removesuffix('_files')}"
            for name, count in dict(run).items()
            if name.endswith("_files") and count is not None
        )
        lines.append(
            f"last run{f' ({views.local_time(run.finished_at)})' if run.finished_at else ''}: {', '.join(counts)}"
        )
    ctl.result(state, "\n".join(lines))
    if state.status == "failed":
        raise click.ClickException(
            f"indexing failed: {run.error if run and run.error else 'see the log of the server'}"
        )
    if run and run.error:
        ctl.note(f"Warning: {run.error}", fg="yellow")
