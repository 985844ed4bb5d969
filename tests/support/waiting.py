"""Waiting for a condition, never for a fixed time, and making requests race."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 60
"""Seconds before a wait fails. Only a broken product or a starved machine gets near it."""


def eventually(probe, timeout=PATIENCE, *, longest_pause=0.1):
    """Call `probe` until it returns something true, and return that."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := probe()):
        if time.monotonic() > deadline:
            where = getattr(probe, "__code__", probe)
            raise AssertionError(f"{where} still gave {value!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
    return value


def race(*actions):
    """Run the actions at the same moment. Each one's result, or its exception, in their order."""
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(run, action) for action in actions]
    return [future.exception() or future.result() for future in futures]
