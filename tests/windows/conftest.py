"""These tests run only in a Windows Python: on Windows itself, or under Wine through `.ci/wine`."""

import pytest

from tests.support.tools import Rig


@pytest.fixture
async def rig(tmp_path):
    async with Rig(tmp_path, sandbox="off") as rig:
        yield rig
