"""A browser, and a server of these tests' own, since its inbox holds every pending call."""

import os
import shutil
from functools import partial
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest

from tests.console.harness import running_console
from tests.support.chat import Chat
from tests.support.deployment import Deployment
from tests.support.model import WIRES
from tests.support.waiting import PATIENCE

BROWSER = os.environ.get("TEST_BROWSER", "chromium")
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
# Neither browser can look up a name.
LAUNCH = {
    "chromium": {
        "args": [
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--force-prefers-reduced-motion",
        ]
    },
    # This channel drives a stock Firefox over WebDriver BiDi, with updates and telemetry off.
    "firefox": {
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
            "dom.push.connection.enabled": False,
            "services.settings.server": "data:,#remote-settings-dummy/v1",
            "browser.download.alwaysOpenPanel": False,  # it would take the focus
            "browser.download.panel.shown": True,
            "ui.prefersReducedMotion": 1,
        },
        "env": os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
    },
}
MAIN = {
    "id": "console-main",
    "provider": "fake",
    "context_window_tokens": 200_000,
    "pricing_usd_per_1m": {"input": 1000, "output": 2000},
}
OTHER = {
    "id": "console-other",
    "provider": "fake",
    "context_window_tokens": 4000,
    "reasoning": {"effort_levels": ["low", "high"], "default_effort": "low"},
}


@pytest.fixture(scope="session")
def site(tmp_path_factory, model):
    """It has a model named after each wire, and the agent `coder`, which has a folder for each session."""
    models = (MAIN, OTHER, *(MAIN | {"id": wire, "provider": wire} for wire in WIRES))
    unasked = {"permissions": {"delegate": {"allow": [{"field": "agent", "literal": "helper"}]}}}
    settings = {
        "providers": [model.provider(), *(model.provider(wire, wire) for wire in WIRES)],
        "models": [each | {"provider_model_id": each["id"]} for each in models],
        "defaults": {"model": MAIN["id"]},
        "agents": {
            "coder": {"workspace": "own", "delegates": ["helper"], "tools": unasked},
            "helper": {"model": OTHER["id"]},
        },
        "workspaces": {"own": {"root": str(tmp_path_factory.mktemp("folders")), "per": "session"}},
    }
    with Deployment(tmp_path_factory.mktemp("console"), model.base_url, forked=True, **settings) as deployment:
        yield deployment.start()


@pytest.fixture
def api(site):
    """As the admin. It leaves the inbox empty."""
    api = site.api()
    yield api
    while calls := api.get("/v1/tool-calls", status="pending_approval")["calls"]:
        if session_id := calls[0].get("session_id"):
            api.cancel(session_id)
        else:
            api.decide_call(calls[0]["call_id"], "deny")


@pytest.fixture
def script(model):
    """`script(*steps)` is what the default model does from now on."""
    return partial(model.script, name=MAIN["id"])


@pytest.fixture
def new_chat(api, script):
    return partial(Chat, api, SimpleNamespace(script=script))


@pytest.fixture(scope="session")
def console(site):
    with running_console(site) as console:
        yield console


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    """Not for the whole run: while Playwright is up, its event loop counts as running in this thread."""
    program = next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no {BROWSER} on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 500)
    with sync_playwright() as playwright:
        yield playwright[BROWSER].launch(executable_path=program, downloads_path=downloads, **LAUNCH[BROWSER])


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests of a file, since each costs a process. It does not know the tests' certificate authority."""
    tab = browser.new_page(viewport={"width": 1100, "height": 900}, ignore_https_errors=True)
    tab.set_default_timeout(PATIENCE * 500)
    return tab


@pytest.fixture
def open_page(tab):
    """`open_page(link)` loads it with no credential. A script error or a breach of the policy fails the test."""
    faults = []

    def note_breach(line):
        if "Content Security Policy" in line.text:
            faults.append(line.text)

    def open_page(link):
        # From a file with no script: the old page could still renew its token, and would outlast a new fragment.
        tab.goto(urljoin(link, "icon.svg"))
        tab.evaluate("localStorage.clear(); sessionStorage.clear()")
        tab.goto(link)
        tab.locator("main").wait_for()
        return tab

    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", note_breach)
    tab.mouse.move(0, 0)
    yield open_page
    assert faults == []


@pytest.fixture
def page(open_page, console, api):
    """The admin's console, at the inbox."""
    return open_page(console.next_link())
