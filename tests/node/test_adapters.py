"""The AI SDK and AG-UI's own client, unedited, on the adapters."""

import json
import re
from base64 import b64encode
from pathlib import Path

import pytest

from tests.adapters.clients import SETTINGS, heard
from tests.support.attachments import image, media_in
from tests.support.effects import Charge
from tests.support.examples import example, read_page
from tests.support.issuer import Issuer
from tests.support.model import Call, HttpError, Reply

pytestmark = pytest.mark.node

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def with_tokens(deploy_for_module, issuer):
    auth = {"issuers": [issuer.entry()], "behind_proxy": True}
    return deploy_for_module(**SETTINGS, token_listen="127.0.0.1:0", auth=auth)


@pytest.fixture
def drive(run, with_tokens, issuer):
    def drive(program, **given):
        token = issuer.token(roles=["session_client", "own_approver"])
        given |= {"url": f"http://{with_tokens.token_address}", "token": token}
        return json.loads(run("node", HERE / program, json.dumps(given)).splitlines()[-1])

    return drive


@pytest.mark.parametrize("how", ["generateText", "streamText"])
def test_the_ai_sdk(drive, with_tokens, model, how):
    charges = {name: Charge(with_tokens) for name in ("approve", "deny", "unstored")}
    scripts = {name: model.script(charge.call, "Done", "Welcome") for name, charge in charges.items()} | {
        "chat": model.script(Reply(["o", "ne"], reasoning="Hmm"), "two", "three"),
        "image": model.script("A square"),
        "tool": model.script(Call("look_up", {"order": "A1"}), Call("look_up", {"order": "A2"}), "Shipped"),
        "output": model.script("Billing, I think", '{"team": "billing"}'),
        "failure": model.script(HttpError(400)),
    }
    prompts = {name: script.name for name, script in scripts.items()}
    seen = drive("ai_sdk.mjs", how=how, prompts=prompts, png=b64encode(image()).decode())
    assert "the provider is unwell" in seen.pop("failure")
    assert seen == {
        "chat": ["one", "two", "three"],
        "image": "A square",
        "tool": "Shipped",
        "lookedUp": ["A1", "A2"],
        "output": {"team": "billing"},
        **{name: ["Done", "Done", "Welcome"] for name in charges},
    }
    assert heard(scripts["chat"].requests[-1]) == [prompts["chat"], "b", "c"]
    assert [heard(scripts[name].requests[-1]) for name in charges] == [[prompts[name], "thanks"] for name in charges]
    assert media_in(scripts["image"].requests[0]) == [("image/png", image())]
    assert ([charge.runs for charge in charges.values()], len(scripts["failure"].requests)) == ([1, 0, 1], 1)


@pytest.mark.parametrize("keyed", [False, True])
def test_the_ai_sdks_retry_after_a_lost_reply_repeats_no_effect(drive, with_tokens, model, keyed):
    charge = Charge(with_tokens)
    script = model.script(charge.call, "Charged", charge.call, "Charged again")
    seen = drive("ai_sdk_retry.mjs", prompt=script.name, keyed=keyed)
    assert (seen, charge.runs) == ((["Charged", "Charged again"], 2) if keyed else (["Charged"], 1))


def test_the_ag_ui_client(drive, with_tokens, model):
    charge = Charge(with_tokens)
    first = Reply(["Let me ", "look"], reasoning="Hmm", calls=[Call("look_up", {"order": "A1"})])
    script = model.script(first, charge.call, "Charged", "Welcome")
    seen = drive("ag_ui.mjs", prompt=script.name)
    assert seen["runs"] == ["success", "interrupt", "success", "success", "success"]
    messages = seen["messages"]
    assert " ".join(each["role"] for each in messages) == (
        "user reasoning assistant tool assistant tool assistant user assistant"
    )
    assert [messages[at]["content"] for at in (1, 2, 6, 8)] == ["Hmm", "Let me look", "Charged", "Welcome"]
    assert json.loads(messages[4]["toolCalls"][0]["function"]["arguments"]) == charge.arguments
    assert (charge.runs, heard(script.requests[-1])) == (1, [script.name, "thanks"])


@pytest.mark.parametrize("package", ["@ai-sdk/openai", "@ag-ui/client"])
def test_the_examples_of_the_docs(shell, tmp_path, package):
    for name, holding in ("tls.mjs", "setGlobalDispatcher"), ("example.mjs", package):
        (tmp_path / name).write_text(example("adapters.md", "js", holding))
    commands = re.findall(r"`((?:npm|node) [^`]+)`", read_page("adapters.md"))
    [install], [start] = ([each for each in commands if words in each] for words in (package, "example.mjs"))
    printed = shell(f"{install}\n{start}")
    assert ("buy milk" if package == "@ag-ui/client" else "[demo") in printed
