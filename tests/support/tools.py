"""A toolbox without a server around it."""

from pathlib import Path

import psutil

from axlr.config import parse_config
from axlr.tools.toolbox import Toolbox
from axlr.tools.types import Invocation
from tests.support.deployment import Deployment


class Rig:
    """Keywords are the `tools` section of the configuration, and `settings` its other keys."""

    def __init__(self, root, extra=(), settings=None, **tools):
        self.root = Path(root).resolve()
        self.deployment = Deployment(self.root, roles={"admin": ["admin"]}, database_url=None, **(settings or {}))
        self.workspace = self.deployment.workspace
        self.configure(extra, **tools)

    def configure(self, extra=(), **tools):
        self.toolbox = Toolbox(parse_config(self.deployment.config | {"tools": tools}), extra)

    async def __aenter__(self):
        await self.toolbox.start()
        return self

    async def __aexit__(self, *_):
        await self.toolbox.close()

    def judge(self, tool, **arguments):
        return self.toolbox.judge(self.toolbox.find(tool), arguments)

    def check(self, tool, **arguments):
        return self.toolbox.check(self.toolbox.find(tool), arguments)

    async def run(self, tool, *, by_policy=False, **arguments):
        assert self.check(tool, **arguments) is None
        return await self.toolbox.find(tool).run(Invocation(arguments, "someone", None, by_policy, lambda *_: None))

    async def output(self, tool, **arguments):
        outcome = await self.run(tool, **arguments)
        assert outcome.status == "completed", outcome
        return outcome.result.output

    async def error(self, tool, **arguments):
        """The code of a call that must fail."""
        outcome = await self.run(tool, **arguments)
        assert outcome.status == "failed", outcome
        return outcome.result.error.code

    async def preview(self, tool, **arguments):
        return await self.toolbox.find(tool).preview(arguments)

    async def shell(self, script, **arguments):
        return await self.run("local_exec", **shell(script), **arguments)


def shell(script):
    return {"program": "/bin/sh", "args": ["-c", script]}


def pid_in(file):
    """The process id that a command wrote to `file`, once it is all there."""
    text = file.read_text() if file.exists() else ""
    return int(text) if text.endswith("\n") else None


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
