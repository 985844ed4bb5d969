"""`mcp`: the server's MCP tools over stdio, for hosts that cannot present a certificate."""

import click

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.decisions import may_approve


@click.command()
@pass_ctl
def mcp(ctl: Ctl) -> None:
    """Offer the server's verbs as MCP tools on stdin and stdout.

    The host's model acts as the identity that you give it, so give it one that cannot approve:

    \b
      axlrctl identity add assistant --roles session_client,tool_operator

    \b
    and in the host's configuration:
      {"mcpServers": {"axlr": {"command": "axlrctl", "args": ["mcp", "--profile", "assistant"]}}}
    """
    me = ctl.client.get_info()
    if may_approve(me):
        ctl.note(
            f"Warning: {me.principal_id} can approve, so the host's model can approve its own calls. "
            "See `axlrctl mcp --help`.",
            fg="yellow",
        )
    import asyncio

    from axlr.client.bridge import serve_stdio

    asyncio.run(serve_stdio(ctl.connection))
