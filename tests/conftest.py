"""Fixtures that every suite shares. docs/testing.md describes them."""

import gc
import re
import sys
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.chat import Chat  # noqa: E402
from tests.support.database import on_postgres  # noqa: E402
from tests.support.deployment import Deployment  # noqa: E402
from tests.support.model import FakeModel  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # at the default, collections take twice as long: 8% of this process's time

collect_ignore = [] if sys.platform == "win32" else ["windows"]

MARKERS = {
    "node": "needs Node.js and its packages; runs only when -m names it",
    "live": "needs a real model server; runs only when -m names it",
    "packaging": "installs the built package from the package index; runs only when -m names it",
    "toolchains": "runs compilers and package managers in the sandbox; runs only when -m names it",
    "browser": "needs Chromium; runs only when -m names it",
    "slow": "takes many seconds, as sweeps of crashes and clusters do; runs only when -m names it",
    "sqlite": "is about the SQLite store alone; left out when the suite runs on PostgreSQL",
}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collection_modifyitems(config, items):
    unwanted = {"node", "live", "packaging", "toolchains", "browser", "slow"} - set(
        re.findall(r"\w+", config.option.markexpr)
    )
    if on_postgres():
        unwanted.add("sqlite")
    left_out = [item for item in items if any(item.get_closest_marker(name) for name in unwanted)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failed test shows the end of its servers' logs."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {})
        deployments = [*fixtures.values(), *getattr(fixtures.get("deploy"), "made", ())]
        for deployment in deployments:
            if isinstance(deployment, Deployment) and deployment.log_file.exists():
                report.sections.append((f"end of {deployment.log_file}", deployment.log_text()[-3000:]))
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def model():
    with FakeModel() as model:
        yield model


@pytest.fixture(scope="session")
def server(tmp_path_factory, model):
    """A running server with default settings, shared by all tests. Never stop or reconfigure it."""
    with Deployment(tmp_path_factory.mktemp("shared"), model.base_url) as deployment:
        yield deployment.start()


@pytest.fixture
def api(server):
    """The shared server, as its admin."""
    return server.api("admin")


@pytest.fixture
def new_chat(api, model):
    """`new_chat(*steps)` is a new session on the shared server, whose model takes those steps."""
    return lambda *steps, **options: Chat(api, model, *steps, **options)


def _deployments(tmp_path_factory, model):
    def deploy(*, start=True, forked=True, **settings):
        root = tmp_path_factory.mktemp("private")
        deployment = stack.enter_context(Deployment(root, model.base_url, forked=forked, **settings))
        deploy.made.append(deployment)
        return deployment.start() if start else deployment

    deploy.made = []
    with ExitStack() as stack:
        yield deploy


@pytest.fixture
def deploy(tmp_path_factory, model):
    """`deploy(**settings)` starts a server of this test's own. With `forked=False` it is the installed program."""
    yield from _deployments(tmp_path_factory, model)


@pytest.fixture(scope="module")
def deploy_for_module(tmp_path_factory, model):
    """As `deploy`, for a fixture that the tests of one file share."""
    yield from _deployments(tmp_path_factory, model)
