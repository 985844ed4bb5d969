"""`acp`: the Agent Client Protocol over stdio, for editors."""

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
    import asyncio

    from axlr.cli.ctl.acp.agent import serve_stdio

    asyncio.run(serve_stdio(ctl, agent, model))
