"""The configured models, and the check of one."""

from typing import TYPE_CHECKING

import click

from axlr.cli.ctl.context import Ctl, Exit, pass_ctl
from axlr.cli.ctl.escaping import one_line

if TYPE_CHECKING:
    from axlr_contract.models import ModelReport

_COLOURS = {"ok": "green", "note": "yellow", "failed": "red"}


@click.group(invoke_without_command=True)
@pass_ctl
def models(ctl: Ctl) -> None:
    """List the configured models, or check one. A * marks the default.

    \b
    Examples:
      axlrctl models
      axlrctl models check
    """
    if click.get_current_context().invoked_subcommand:
        return
    found, default = list(ctl.client.iter_models()), ctl.client.get_info().default_model
    rows = (
        [one.id + " *" * (one.id == default), one.provider_id, one.context_window_tokens, ", ".join(one.effort_levels)]
        for one in found
    )
    ctl.table({"models": found}, ["id", "provider", "window", "efforts"], rows, "The configuration lists no models.")


@models.command()
@click.argument("model", required=False)
@click.option(
    "--timeout",
    type=click.IntRange(1, 600),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="For all the requests together.",
)
@pass_ctl
def check(ctl: Ctl, model: str | None, timeout: int) -> Exit:
    """Say what works with MODEL, and which setting would mend the rest.

    The server sends it a few small real requests. MODEL is the default one unless given. The exit status is 5 if a
    check failed.

    \b
    Examples:
      axlrctl models check
      axlrctl models check qwen --timeout 120
    """
    from axlr.client.plain import PlainClient

    # Asking again after a lost connection could pay for the requests twice.
    with PlainClient(ctl.connection, timeout=timeout + 30, retry_seconds=0) as client, ctl.progress("Checking"):
        report = client.check_model(model=model, timeout_seconds=timeout)
    if ctl.json:
        ctl.print_json(report)
    else:
        _print(ctl, report)
    return Exit.OK if report.works else Exit.FAILED


def _print(ctl: Ctl, report: "ModelReport") -> None:
    for one in report.checks:
        ctl.say(f"{one.name:<9}{one.status:<9}{one_line(one.detail)}", fg=_COLOURS.get(one.status))
        if one.remedy:
            ctl.say(" " * 18 + one_line(one.remedy))
    failed = ", ".join(one.name for one in report.checks if one.status == "failed")
    verdict = "works" if report.works else f"failed: {failed}"
    usage = report.usage
    cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
    used = f"{usage.input_tokens + usage.output_tokens:,} tokens{cost}"
    ctl.say(f"\n{report.model} on {report.provider_id} {verdict} ({used})", bold=True)
