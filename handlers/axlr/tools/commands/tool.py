"""`local_exec`."""

import asyncio
import logging
import os
import re
from collections.abc import Callable
from functools import partial

from axlr.config import Config
from axlr.core.outcome import COMMAND, Outcome, completed, failed, timed_out, uncertain
from axlr.core.values import Json
from axlr.tools import command_lines
from axlr.tools.commands.arguments import MAX_TIMEOUT_MS, MODEL_SCHEMA
from axlr.tools.commands.execution import Execution, NotConfinedError, NotStartedError
from axlr.tools.commands.hosts import Host, parse_host
from axlr.tools.commands.jail.wire import End, Job, Report
from axlr.tools.commands.live import QUIET_SECONDS, LiveOutput
from axlr.tools.commands.platform import Launcher, enforcement, landlock_version, why_unconfinable
from axlr.tools.commands.policy import MIB, Policies, Policy
from axlr.tools.commands.processes import Processes
from axlr.tools.commands.results import command_output
from axlr.tools.previews import require_place
from axlr.tools.types import Invocation, Tool
from axlr.tools.workspace import ToolError, confirm, failure

log = logging.getLogger(__name__)

NAME = "local_exec"
DEFAULT_TIMEOUT_MS = 30_000
DEFAULT_OUTPUT_BYTES = 256 * 1024

_LOST = "the process that runs commands ended while this one was in its care"
_NOT_STOPPED = "the command was told to end, but something that it started may still be running"
# How programs that ignore the proxy report that there is no other way out.
_NO_ROUTE = re.compile(
    rb"Network is unreachable|ENETUNREACH|EAI_AGAIN|Temporary failure in name resolution|Could not resolve host"
    rb"|UnknownHostException"
)


class Commands:
    def __init__(self, config: Config, faults: list[str]) -> None:
        self._config = config
        self.policies = Policies(config, faults)
        self._policy = self.policies.top_level
        self.confined = config.tools.sandbox != "off"
        reason = why_unconfinable() if self.confined else None
        self._landlock = landlock_version() if self.confined and not reason else 0
        self.launcher = Launcher(self._landlock)
        self.processes = Processes(config, reason)
        self._announcing: asyncio.Task[None] | None = None
        self.tool = Tool(
            name=NAME,
            identity=COMMAND,
            description="",
            schema=command_lines.SCHEMA,
            model_schema=MODEL_SCHEMA,
            normalise=command_lines.normalise,
            preview=command_lines.preview,
            run=self._run,
            unavailable_reason=reason,
            rule_fields=command_lines.rule_fields,
        )

    def start(self) -> None:
        """Finds out what this machine can enforce, and logs it. Start-up does not wait for that."""
        if reason := self.tool.unavailable_reason:
            log.warning("local_exec is unavailable", extra={"reason": reason})
        elif not self._announcing:
            self._announcing = asyncio.create_task(self._announce())

    def follow(self, config: Config, policies: Policies) -> None:
        """For the commands that start from now on."""
        self._config, self.policies = config, policies

    async def enforcement(self) -> Json | None:
        """None where no command can run."""
        if not self._announcing:
            return None
        try:
            return enforcement(self._policy, self._landlock, await self.launcher.why_no_namespaces())
        except NotStartedError as error:
            log.warning("commands cannot start", extra={"cause": str(error)})
            return None

    async def close(self) -> None:
        if self._announcing:
            await self._announcing
        await self.processes.close()
        await self.launcher.close()

    async def _announce(self) -> None:
        if facts := await self.enforcement():
            level = logging.WARNING if facts["mode"] == "landlock" else logging.INFO
            log.log(level, "the sandbox of commands", extra=facts)

    def _admit(self, invocation: Invocation) -> str:
        workspace, rules = invocation.scope.workspace, invocation.scope.rules
        cwd = workspace.resolve(invocation.arguments["cwd"])
        fields = command_lines.rule_fields(workspace, invocation.arguments, cwd)
        confirm(rules, NAME, fields, by_policy=invocation.by_policy)
        require_place(invocation.basis, cwd)
        return os.path.normpath(os.path.join(workspace.root, cwd))

    async def _run(self, invocation: Invocation) -> Outcome:
        arguments, workspace = invocation.arguments, invocation.scope.workspace
        argv = [word.encode() for word in (arguments["program"], *arguments.get("args", ()))]
        if any(b"\0" in word for word in argv):
            return failed("invalid_arguments", "program and args cannot hold NUL")
        try:
            cwd = await asyncio.to_thread(self._admit, invocation) if "cwd" in arguments else workspace.root
        except (ToolError, OSError) as error:
            return failure(error, f"cwd {arguments['cwd']}")
        policy = self.policies.of(workspace.root)
        try:
            hosts = await self._hosts(policy, asked) if (asked := arguments.get("network")) else ()
        except (ToolError, NotStartedError) as error:
            return failure(error, "network") if isinstance(error, ToolError) else failed("spawn_failed", str(error))
        job = Job(
            argv,
            os.fsencode(cwd),
            arguments.get("stdin", "").encode(),
            _timeout_ms(arguments) / 1000,
            int(arguments.get("max_output_bytes", DEFAULT_OUTPUT_BYTES)),
            {b"AXLR_CALL_ID": invocation.call_id.encode()},
        )
        execution = Execution(job, hosts)
        if arguments.get("background"):
            return await self.processes.start(invocation, execution, partial(self._execute, invocation, policy))
        live = LiveOutput(self._config.redactor, invocation.emit)
        if invocation.session_id:
            execution.job, execution.on_piece = job._replace(quiet_seconds=QUIET_SECONDS), live.feed
        try:
            return await self._execute(invocation, policy, execution)
        finally:
            live.end()

    async def _execute(self, invocation: Invocation, policy: Policy, execution: Execution) -> Outcome:
        try:
            task = self.launcher.launch(invocation.scope.workspace.root, policy, execution)
            report = await _await_report(task, execution, invocation.turn_is_over)
        except NotConfinedError as error:
            return failed("spawn_failed", f"the command could not be confined: {error}")
        except NotStartedError as error:
            return failed("spawn_failed", str(error))
        if report is None or not report.stopped:
            return uncertain(_NOT_STOPPED if report else _LOST)
        return self._outcome(invocation, policy, execution, report)

    async def _hosts(self, policy: Policy, entries: list[str]) -> list[Host]:
        """The approver was shown this list, so a command must never run with more."""
        hosts = []
        for entry in entries:
            try:
                hosts.append(parse_host(entry))
            except ValueError as error:
                raise ToolError("invalid_arguments", f"{entry} {error}") from None
            if not hosts[-1].may_be_public:
                raise ToolError("permission_denied", f"{entry} is not a public host")
        if reason := await self.launcher.why_no_namespaces():
            advice = "run the command without network" if policy.hosts is None else "commands have no network"
            raise ToolError("permission_denied", f"a list of hosts cannot be enforced, since {reason}; {advice}")
        return hosts

    def _outcome(self, invocation: Invocation, policy: Policy, execution: Execution, report: Report) -> Outcome:
        arguments, end, number = invocation.arguments, report.end, report.number
        if end == End.BAD_CWD:
            return failure(OSError(number, os.strerror(number)), f"cwd {arguments.get('cwd', '.')}")
        if end == End.NOT_STARTED:
            return failed(
                "spawn_failed", self._why_not_started(arguments["program"], OSError(number, os.strerror(number)))
            )
        notes = execution.refused or self._network_advice(policy, report)
        output = command_output(number, report.stdout, report.stderr, notes, self._config.redactor)
        if end == End.TIMED_OUT:
            return timed_out(f"killed after {_timeout_ms(arguments)} ms", output)
        if end == End.STOPPED and arguments.get("background"):
            return failed("cancelled", "stopped", output)
        if end == End.STOPPED and invocation.turn_is_over():
            limit = self._config.runs.timeout_seconds
            return timed_out(f"killed when the turn had run for {limit:g} s, which is runs.timeout_seconds", output)
        if end == End.STOPPED:
            return uncertain("the server stopped while the command ran")
        if end == End.OUT_OF_MEMORY:
            return failed(
                "limit_exceeded", f"killed for using too much memory ({policy.memory_bytes // MIB} MiB at most)", output
            )
        if end == End.TOO_MANY_PROCESSES:
            return failed(
                "limit_exceeded", f"killed for having over {policy.limits.processes} processes and threads", output
            )
        if execution.undone:
            message = f"commands may not change git's settings, so these were put back: {', '.join(execution.undone)}"
            return failed("permission_denied", message, output)
        if number:
            message = f"exited with status {number}" if number > 0 else f"ended by signal {-number}"
            return failed("exit_status", message, output)
        return completed(output)

    def _network_advice(self, policy: Policy, report: Report) -> list[str]:
        endings = ((head[-4096:] + tail[-4096:]) for head, _, tail in (report.stdout, report.stderr))
        if policy.hosts is None or not report.number or not any(map(_NO_ROUTE.search, endings)):
            return []
        if not self.launcher.has_namespaces:
            return ["gives commands no network on this server"]
        return ['has no direct network. A program must use $https_proxy, and the call must ask with network: ["host"]']

    def _why_not_started(self, program: str, error: OSError) -> str:
        hint = ""
        if isinstance(error, FileNotFoundError) and " " in program:
            hint = "; program names one executable, and its arguments go in args"
        elif isinstance(error, PermissionError) and self.confined:
            hint = "; it is not executable, or lies outside what tools.sandbox lets commands read"
        return f"{program}: {error.strerror}{hint}"


def _timeout_ms(arguments: Json) -> int:
    return int(arguments.get("timeout_ms", MAX_TIMEOUT_MS if arguments.get("background") else DEFAULT_TIMEOUT_MS))


async def _await_report(
    task: "asyncio.Task[Report | None]", execution: Execution, turn_is_over: Callable[[], bool]
) -> Report | None:
    """A cancellation passes only once the command has stopped. If that is not sure, the report says so instead.

    The report is also kept at the turn's deadline, so that the result can name the cause and hold the output.
    """
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        execution.stop()
        await asyncio.wait([task])
        if task.exception() or ((report := task.result()) and report.stopped and not turn_is_over()):
            raise
        return task.result()
