"""Mixed load through crashes, through a full disk, and for a long time."""

import asyncio
import errno
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager

from tests.faults.survival.load import Load
from tests.support.disk import writes_failing
from tests.support.waiting import PATIENCE


async def kills(site, options):
    """`kill -9` at random moments. One in five is followed by another during start-up and recovery."""
    chance, load, left = random.Random(options.seed), Load(site, options.seed), options.kills
    await site.start()
    async with load.running(options.clients):
        while left:
            await asyncio.sleep(chance.uniform(0.02, 1))
            site.kill()
            left -= 1
            if left and chance.random() < 0.2:
                site.deployment.spawn()
                await asyncio.sleep(chance.uniform(0.3, 1.2))
                assert site.deployment.running, "the server did not survive its own start"
                site.kill()
                left -= 1
            await site.start()
    return {"kills": options.kills, **await load.audit()}


async def disk(site, options):
    """The disk fills and empties under load. Root gets a real file system that fills; others, a file size limit."""
    chance, load, deployment = random.Random(options.seed), Load(site, options.seed), site.deployment
    with ExitStack() as stack:
        volume = stack.enter_context(_small_volume(deployment.root / "volume")) if os.geteuid() == 0 else None
        if volume:
            deployment.configure(state_dir=str(volume / "state"))
        stack.callback(site.kill)
        await site.start()
        deployment.api().run_tool("local_exec", {"program": "true"})  # What starts commands must not inherit a limit.
        async with load.running(options.clients):
            for _ in range(options.fills):
                await asyncio.sleep(chance.uniform(0.5, 2))
                with _filled(volume) if volume else writes_failing(deployment.process):
                    await _until_refused(site)
                    await asyncio.sleep(chance.uniform(0, 2))
        assert deployment.running, "the full disk ended the server"
        site.kill()
        await site.start()
        return {"fills": options.fills, "by": "tmpfs" if volume else "file size limit", **await load.audit()}


async def _until_refused(site):
    """A database can write for a while within the space that its files already have."""
    before = site.retries["storage_error"]
    async with asyncio.timeout(PATIENCE):
        while site.retries["storage_error"] == before:
            await asyncio.sleep(0.05)


@contextmanager
def _small_volume(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def _filled(volume):
    ballast = volume / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    try:
        yield
    finally:
        ballast.unlink()


async def soak(site, options):
    """Memory in the last quarter may pass that of the second by a tenth. The first is for caches to fill."""
    load, samples = Load(site, options.seed, remember=False), []
    await site.start()
    async with load.running(options.clients):
        end = time.monotonic() + options.soak_seconds
        while time.monotonic() < end:
            await asyncio.sleep(options.soak_seconds / 100)
            samples.append(site.memory_mb())
    size = len(samples) // 4
    quarters = [statistics.median(samples[number * size : (number + 1) * size]) for number in range(4)]
    assert quarters[3] <= 1.1 * quarters[1], f"memory grew, by quarter: {quarters} MB"
    return {"memory_mb_by_quarter": quarters, **await load.audit()}
