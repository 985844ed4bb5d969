"""Compare axlr-serve with other agent servers, on the same simulated model and workloads."""

import argparse
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs
import uvloop

from tests.bench import report
from tests.bench.faults import FAULTS
from tests.bench.install import copy_peer_files, slow_sync_environment
from tests.bench.measure import allow_many_connections
from tests.bench.rig import running
from tests.bench.servers import SERVERS
from tests.bench.workloads import WORKLOADS

PHASES = WORKLOADS | FAULTS
GROUPS = {
    "perf": ["cold", "warm", "w1", "w2", "w3small", "w3"],
    "big": ["warm", "w3big"],
    "long": ["warm", "w4"],
    "faults": ["warm", *FAULTS],
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        default=["perf", "big"],
        metavar="GROUP",
        help=f"{', '.join(GROUPS)}, or phases joined by commas ({','.join(PHASES)}). Default: perf big",
    )
    parser.add_argument("--servers", default="axlr,agno-fg,opencode", help=f"some of {','.join(SERVERS)}")
    parser.add_argument("--seconds", type=float, default=5, help="how long each load of w1 and w2 lasts")
    parser.add_argument("--commit-delay-ms", type=float, default=0, help="add this to each sync, as on a slower disk")
    home = os.environ.get("BENCH_HOME") or platformdirs.user_cache_dir("axlr-bench")
    parser.add_argument("--home", type=Path, default=home, help="where the peers are installed (or set BENCH_HOME)")
    parser.add_argument("--output", type=Path, help="where the results and the chart go. Default: HOME/results")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.home = options.home.resolve()
    options.servers = options.servers.split(",")
    options.groups = [GROUPS.get(group) or group.split(",") for group in options.groups]
    if unknown := {*options.servers} - {*SERVERS}:
        parser.error(f"unknown server: {', '.join(sorted(unknown))}")
    if unknown := {phase for group in options.groups for phase in group} - {*PHASES}:
        parser.error(f"unknown phase: {', '.join(sorted(unknown))}")
    return options


def install_and_isolate(options):
    """Then run again in a network namespace that has only loopback, so that no server can reach out."""
    copy_peer_files(options.home)
    for name in options.servers:
        SERVERS[name].install(options.home)
    as_oneself = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    again = [sys.executable, "-m", "tests.bench", "--isolated", *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--net", *as_oneself, *again])


async def compare(options, scratch):
    environment = slow_sync_environment(scratch, options.commit_delay_ms)
    results = {name: {} for name in options.servers}
    for number, phases in enumerate(options.groups):
        for name in options.servers:
            try:
                async with running(SERVERS[name], options.home, scratch / f"{name}-{number}", environment) as rig:
                    for phase in phases:
                        results[name][phase] = figures = await run_phase(phase, rig, options.seconds)
                        print(name, phase, json.dumps(figures), file=sys.stderr)
            except RuntimeError as error:
                results[name]["start"] = {"failed": str(error)}
    return results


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
    results = uvloop.run(compare(options, scratch))

    output = options.output or options.home / "results"
    output.mkdir(parents=True, exist_ok=True)
    (output / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    (output / "chart.svg").write_text(report.chart(results))
    print(report.table(results), f"\nResults and chart: {output}", sep="\n")
    if problems := list(report.problems(results)):
        print(*problems, f"Logs: {scratch}", sep="\n")
    else:
        shutil.rmtree(scratch)
    return any(problem.startswith("axlr") for problem in problems)


if __name__ == "__main__":
    sys.exit(main())
