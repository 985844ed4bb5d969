"""A real `axlrctl console` process, and what the tests of its page share."""

import json
import secrets
import signal
import subprocess
from contextlib import contextmanager

from tests.support.clients import AXLRCTL, private_home, variables
from tests.support.model import Call
from tests.support.waiting import PATIENCE


class Console:
    def __init__(self, process):
        self.process = process

    def next_link(self):
        """Only once the one before has been used."""
        line = self.process.stdout.readline()
        assert line, f"the console exited with {self.process.wait(PATIENCE)}"
        return json.loads(line)["url"]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)


def environment(deployment, principal="admin"):
    return private_home(deployment.root / "home") | variables(deployment, principal)


@contextmanager
def running_console(deployment, principal="admin", *, browser=None):
    command = [AXLRCTL, "console", "--json", *([] if browser else ["--no-browser"])]
    env = environment(deployment, principal) | {"BROWSER": str(browser)}
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Console(process)
        finally:
            process.kill()


def new_file(deployment):
    """A file that is not there yet, and the call that makes it."""
    file = deployment.workspace / f"note-{secrets.token_hex(4)}.txt"
    return file, Call("local_write", {"path": file.name, "content": "made\n", "mode": "create"})


def card(page, text):
    return page.locator(".call").filter(has_text=text)


def press(scope, label):
    """If the page moves a deciding button just before the click, it asks for another press, and gets one."""
    button = scope.get_by_role("button", name=label, exact=True)
    refusal = button.locator("xpath=ancestor::fieldset").get_by_text("has just moved here")
    for _ in range(3):
        button.click()
        if not refusal.count():
            return
    raise AssertionError(f"{label} refused three presses")


@contextmanager
def held(page, verb, *, delivered=False):
    """Requests for the verb reach the server only afterwards; or if they are `delivered`, their replies the page."""
    release = page.evaluate_handle(
        """([verb, delivered]) => {
          const [real, { promise, resolve }] = [fetch, Promise.withResolvers()];
          window.fetch = async (url, options) => {
            if (!url.endsWith(verb)) return real(url, options);
            const reply = delivered && (await real(url, options));
            await promise;
            return reply || real(url, options);
          };
          return resolve;
        }""",
        [verb, delivered],
    )
    yield
    release.evaluate("release => release()")


def visit(page, place):
    page.goto(f"{page.url.partition('#')[0]}#/{place}")


def send(page, prompt):
    box = page.get_by_label("Prompt", exact=True).and_(page.locator("textarea"))
    box.click()  # It is inert until its session has loaded, and only a click waits for that.
    box.fill(prompt)
    press(page, "Send")
