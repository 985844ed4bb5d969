"""`acp`: the Agent Client Protocol over stdio, for editors."""

import os
import stat

import click

from axlr.cli.ctl.context import Ctl, pass_ctl


@click.command()
@click.option("-a", "--agent", help="The agent of new sessions; see `axlrctl agents`.")
@click.option("-m", "--model", help="Their model (default: the agent's or the server's).")
@pass_ctl
def acp(ctl: Ctl, agent: str | None, model: str | None) -> None:
    """Be an editor's agent, by the Agent Client Protocol on stdin and stdout.

    The editor shows each turn, and asks you about its calls. Tools run on the server, in the agent's workspace.

    \b
    In Zed's settings.json:
      {"agent_servers": {"axlr": {"type": "custom", "command": "axlrctl", "args": ["acp"]}}}
    """
    if not (_is_live(0) and _is_live(1)):
        raise click.UsageError("stdin and stdout must be pipes, as they are when an editor starts this command")
    import asyncio

    from axlr.cli.ctl.acp.agent import serve_stdio

    asyncio.run(serve_stdio(ctl, agent, model))


def _is_live(descriptor: int) -> bool:
    """An event loop cannot wait on a file, or on /dev/null."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
