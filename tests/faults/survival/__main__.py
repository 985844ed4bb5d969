"""Put axlr-serve through long fault runs. The same seed gives the same choices; timing still varies."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.bench.measure import allow_many_connections
from tests.faults.survival.phases import PHASES, run_phase

DATABASES = ("sqlite", "postgres")
SIZES = {
    "jobs": (3, "phases that run at the same time, each in a process of its own"),
    "seed": (1, "for the load and the moments of faults"),
    "clients": (16, "concurrent clients of the mixed load"),
    "kills": (300, "times that a node is killed"),
    "fills": (10, "times that the disk fills"),
    "streams": (5000, "open streams"),
    "readers": (200, "readers that never read"),
    "halves": (1000, "half-sent requests"),
    "soak-seconds": (600, "length of the soak"),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.survival", description=__doc__)
    parser.add_argument("phases", nargs="*", metavar="PHASE", help=f"some of {', '.join(PHASES)}. Default: all")
    parser.add_argument("--database", choices=DATABASES, help="default: both. PostgreSQL has two nodes")
    for name, (default, meaning) in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"{meaning} ({default})")
    options = parser.parse_args()
    if unknown := {*options.phases} - {*PHASES}:
        parser.error(f"unknown phase: {', '.join(sorted(unknown))}")
    return options


def main():
    options = parse_arguments()
    allow_many_connections()
    databases = [options.database] if options.database else DATABASES
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [pool.submit(run_phase, name, each, options) for name in options.phases or PHASES for each in databases]
    return not all(run.result() for run in runs)


if __name__ == "__main__":
    sys.exit(main())
