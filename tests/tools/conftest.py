import pytest

from tests.support.tools import Rig


@pytest.fixture
async def rig(tmp_path):
    """A toolbox with default settings, in this process."""
    async with Rig(tmp_path) as rig:
        yield rig
