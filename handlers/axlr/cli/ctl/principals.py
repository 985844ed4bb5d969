"""`usage` and `erase`."""

import csv
import re
import sys
from typing import TYPE_CHECKING, Literal

import click

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.escaping import one_line

if TYPE_CHECKING:
    from axlr_contract.models import UsageRow

_COUNTS = ("requests", "input_tokens", "cached_input_tokens", "output_tokens", "reasoning_tokens", "unmetered_requests")
# A spreadsheet runs a cell that starts so, and in some locales it also begins a cell after a semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


@click.command()
@click.option(
    "--by",
    "--group-by",
    "group_by",
    type=click.Choice(["principal", "agent", "model", "day"]),
    default="principal",
    show_default=True,
    help="What each row sums.",
)
@click.option("--after", metavar="DATE", help="The first day, in UTC, such as 2027-01-01.")
@click.option("--before", metavar="DATE", help="The day after the last one.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@pass_ctl
def usage(
    ctl: Ctl,
    group_by: Literal["principal", "agent", "model", "day"],
    after: str | None,
    before: str | None,
    as_csv: bool,
) -> None:
    """Show tokens and cost, also of deleted sessions. An admin sees everyone's, and others their own.

    \b
    Examples:
      axlrctl usage --by model
      axlrctl usage --after 2027-01-01 --before 2027-02-01 --csv > january.csv
    """
    if as_csv and ctl.json:
        raise click.UsageError("give --csv or --json, not both")
    rows: list[UsageRow] = []
    cursor = None
    while True:
        page = ctl.client.get_usage(group_by=group_by, after=after, before=before, limit=1000, cursor=cursor)
        rows += page.rows
        if not (cursor := page.next_cursor):
            break
    if as_csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([group_by, *_COUNTS, "unpriced_requests", "cost_usd"])
        for row in rows:
            counts = (getattr(row.usage, name) for name in _COUNTS)
            writer.writerow([_FORMULA.sub(r"\1'", one_line(row.key)), *counts, row.unpriced_requests, _cost(row, 9)])
    else:
        cells = ([row.key, *(getattr(row.usage, name) for name in _COUNTS[:4]), _cost(row, 4)] for row in rows)
        ctl.table(
            {"rows": rows}, [group_by, "requests", "input", "cached", "output", "usd"], cells, "Nothing was used."
        )
    if unpriced := sum(row.unpriced_requests for row in rows):
        ctl.note(f"The cost leaves out {unpriced} of the requests, which had no price or reported no usage.")


def _cost(row: "UsageRow", digits: int) -> str:
    return "" if row.usage.cost_usd is None else f"{row.usage.cost_usd:.{digits}f}"


@click.command()
@click.argument("principal")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@pass_ctl
def erase(ctl: Ctl, principal: str, yes: bool) -> None:
    """Erase a principal's sessions, calls, attachments, workspaces and profile, and wait until they are gone.

    Audit records and usage totals stay. Revoke the principal first, or it can go on making more.

    \b
    Example:
      axlrctl erase sso:ada
    """
    if not yes:
        ctl.confirm(f"Erase everything of {one_line(principal)} for good?")
    while not (erasure := ctl.client.erase_principal(principal)).complete:
        ctl.note("Not finished yet. It goes on in the server, also if you stop waiting.")
    ctl.result(erasure, f"Nothing of {one_line(principal)} is left but audit records and usage totals.")
