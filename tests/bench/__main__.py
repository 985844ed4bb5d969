"""Compare axlr-serve with other agent servers, on the same simulated model and workloads."""

import argparse
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import platformdirs
import uvloop

from tests.bench import plan, report
from tests.bench.faults import FAULTS
from tests.bench.install import copy_peer_files, slow_sync_environment
from tests.bench.measure import allow_many_connections
from tests.bench.rig import running
from tests.bench.servers import SERVERS
from tests.bench.workloads import WORKLOADS

PHASES = WORKLOADS | FAULTS
USUAL_SERVERS = ("axlr", "axlr-streamed", "pi", "goose", "agno-fg", "opencode")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"{', '.join(plan.GROUPS)}, or phases joined by commas ({','.join(PHASES)}). Default: the headline table",
    )
    parser.add_argument("--servers", type=lambda names: tuple(names.split(",")), help=f"some of {','.join(SERVERS)}")
    parser.add_argument("--repeats", type=int, default=3, help="rounds to take the median of (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=3, help="for each load of w1 and w2 (default: %(default)s)")
    parser.add_argument("--baseline", type=Path, metavar="VENV", help="an earlier axlr-serve, to compare ours with")
    parser.add_argument("--commit-delay-ms", type=float, default=0, help="add this to each sync, as on a slower disk")
    home = os.environ.get("BENCH_HOME") or platformdirs.user_cache_dir("axlr-bench")
    parser.add_argument("--home", type=Path, default=home, help="where the peers are installed (or set BENCH_HOME)")
    parser.add_argument("--output", type=Path, help="where the results and the chart go. Default: HOME/results")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.home = options.home.resolve()
    groups = [plan.GROUPS.get(group) or tuple(group.split(",")) for group in options.groups]
    if unknown := {*(options.servers or ())} - {*SERVERS}:
        parser.error(f"unknown server: {', '.join(sorted(unknown))}")
    if unknown := {phase for group in groups for phase in group} - {*PHASES}:
        parser.error(f"unknown phase: {', '.join(sorted(unknown))}")
    servers = {*(options.servers or SERVERS)}
    if options.baseline:
        SERVERS["axlr-baseline"].programs = options.baseline.resolve() / "bin"
    elif "axlr-baseline" in (options.servers or ()):
        parser.error("the server axlr-baseline needs --baseline")
    else:
        servers.discard("axlr-baseline")
    heats = [plan.Heat(phases, options.servers or USUAL_SERVERS) for phases in groups] or plan.HEADLINE
    options.runs = list(plan.runs(heats, options.repeats, servers))
    return options


def install_and_isolate(options):
    """Then run again in a network namespace that has only loopback, so that no server can reach out."""
    copy_peer_files(options.home)
    for name in {name for name, _ in options.runs}:
        SERVERS[name].install(options.home)
    as_oneself = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    again = [sys.executable, "-m", "tests.bench", "--isolated", *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--net", *as_oneself, *again])


async def compare(options, scratch):
    """By server and phase, the figures of each repeat."""
    environment = slow_sync_environment(scratch, options.commit_delay_ms)
    repeats = defaultdict(lambda: defaultdict(list))
    for number, (name, phases) in enumerate(options.runs):
        try:
            async with running(SERVERS[name], options.home, scratch / f"{name}-{number}", environment) as rig:
                for phase in phases:
                    repeats[name][phase].append(figures := await run_phase(phase, rig, options.seconds))
                    print(f"{number + 1}/{len(options.runs)}", name, phase, json.dumps(figures), file=sys.stderr)
        except (RuntimeError, OSError) as error:
            repeats[name]["start"].append({"failed": str(error)})
    return repeats


async def run_phase(phase, rig, seconds):
    try:
        return await PHASES[phase](rig, seconds)
    except Exception as error:
        return {"failed": repr(error)[:400]}


def main():
    options = parse_arguments()
    if not options.isolated:
        install_and_isolate(options)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    allow_many_connections()
    gc.freeze()  # A pause of the driver's would count as the server's lag.

    scratch = Path(tempfile.mkdtemp(prefix="axlr-bench-", dir="/var/tmp"))  # On a disk, where /tmp may be memory.
    scratch.chmod(0o755)
    repeats = uvloop.run(compare(options, scratch))
    results = {name: {phase: report.medians(each) for phase, each in own.items()} for name, own in repeats.items()}

    output = options.output or options.home / "results"
    output.mkdir(parents=True, exist_ok=True)
    (output / "results.json").write_text(json.dumps({"medians": results, "repeats": repeats}, indent=2) + "\n")
    (output / "chart.svg").write_text(report.chart(results))
    print(report.table(results), f"\nResults and chart: {output}", sep="\n")
    if problems := list(report.problems(repeats)):
        print(*problems, f"Logs: {scratch}", sep="\n")
    else:
        shutil.rmtree(scratch)
    return any(problem.startswith("axlr") for problem in problems)


if __name__ == "__main__":
    sys.exit(main())
