"""A program that embeds the server, so that its tool is a Python function. It takes the configuration's path."""

import asyncio
import os
import sys
from pathlib import Path

import axlr
from axlr.cli.process import run


async def record(tag: str, seconds: int) -> str:
    """Append a line to a file."""
    with Path(os.environ["EFFECTS"]).open("a") as effects:
        effects.write(tag + "\n")
    await asyncio.sleep(seconds)
    return "ok"


if __name__ == "__main__":
    run(axlr.Server(axlr.load_config(sys.argv[1]), tools=[record]), None)
