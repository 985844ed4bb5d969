"""The operator's commands for the search index. They work on the store itself, so they run where the server does."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import click

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.stores import config_option, configured

if TYPE_CHECKING:
    from axlr.config import Config

T = TypeVar("T")


def _run(job: Callable[["Config"], Coroutine[Any, Any, T]], config_file: str | None) -> T:
    import asyncio

    with configured(config_file) as config:
        return asyncio.run(job(config))


@click.command()
@config_option
@pass_ctl
def backfill(ctl: Ctl, config_file: str | None) -> None:
    """Have the server check every session against the index, and embed what has no vector.

    This only enqueues the work, and calls no provider. `coverage` shows how far the server has come.
    """
    from axlr.recall import upkeep

    _run(upkeep.backfill, config_file)
    ctl.result({"enqueued": True}, "Enqueued. Follow it with `axlrctl search coverage`.")


@click.command()
@config_option
@pass_ctl
def coverage(ctl: Ctl, config_file: str | None) -> None:
    """Show how much of the text is indexed, and how much of it has vectors."""
    from axlr.recall import upkeep

    found = _run(upkeep.coverage, config_file)
    lexical = found.lexical
    lag = f"{lexical.waiting_sessions} sessions waiting" + ", backfill under way" * lexical.backfilling
    lines = [f"lexical: {lexical.chunks} chunks of {lexical.sessions} sessions and {lexical.files} files; {lag}"]
    for one in found.vector:
        counts = f"{one.embedded} of {lexical.chunks} chunks embedded, {one.pending} pending, {one.failed} failed"
        lines.append(f"vector, {one.model} ({one.use}): {counts}")
        lines += [f"  last error: {one.error}"] if one.error else []
    ctl.result(found, "\n".join(lines if found.vector else [*lines, "vector: no embedding model is in use"]))


@click.command()
@config_option
@pass_ctl
def retry_failed(ctl: Ctl, config_file: str | None) -> None:
    """Have the server try again, now, every chunk whose embedding failed."""
    from axlr.recall import upkeep

    count = _run(upkeep.retry_failed, config_file)
    ctl.result({"retried": count}, f"Enqueued {count} chunks again." if count else "No chunk has failed.")


@click.command()
@config_option
@pass_ctl
def prune(ctl: Ctl, config_file: str | None) -> None:
    """Delete the vectors of every model that `embedding_models` no longer lists.

    Restart the server without those models first.
    """
    from axlr.recall import upkeep

    pruned = _run(upkeep.prune, config_file)
    lines = [f"Deleted {count} vectors of {model}." for model, count in pruned.items()]
    ctl.result({"pruned": pruned}, "\n".join(lines) or "Every vector belongs to a model that is configured.")
