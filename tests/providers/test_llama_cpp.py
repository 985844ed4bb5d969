"""Against a real llama.cpp in router mode, at AXLR_TEST_LLAMA_URL. It tests the protocol, not the model."""

import os

import httpx2
import pytest

from tests.support.model import WIRES
from tests.support.waiting import eventually

ROOT = os.environ.get("AXLR_TEST_LLAMA_URL", "").rstrip("/").removesuffix("/v1")
pytestmark = [pytest.mark.live, pytest.mark.skipif(not ROOT, reason="AXLR_TEST_LLAMA_URL is not set")]


def states():
    listed = httpx2.get(f"{ROOT}/models", trust_env=False).json()["data"]
    return {model["id"]: model["status"]["value"] for model in listed}


@pytest.fixture(scope="module")
def llama(deploy_for_module, tmp_path_factory):
    """Prompts are short, so that a tiny model can follow them."""
    prompt, description = (tmp_path_factory.mktemp("llama") / "text.md" for _ in range(2))
    prompt.write_text("You are a helpful assistant.")
    description.write_text("Read a file.")
    described = {
        "provider_model_id": next(iter(states())),
        "context_window_tokens": 8192,
        "max_output_tokens": 150,
        "system_prompt_file": str(prompt),
        "provider_options": {"temperature": 0},
    }
    providers = [{"id": wire, "type": wire, "base_url": f"{ROOT}/v1"} for wire in WIRES]
    providers[0]["local_engine"] = "llama.cpp"
    models = [{"id": wire, "provider": wire, **described} for wire in WIRES]
    tools = {"allowed": ["local_read"], "prompt_files": {"local_read": str(description)}}
    server = deploy_for_module(providers=providers, models=models, tools=tools)
    (server.workspace / "b.txt").write_text("The tea is ready.")
    return server.api()


def test_a_turn_reads_a_file_and_the_model_is_then_unloaded(llama, wire):
    """From the second wire on, this also shows that a turn loads the model again."""
    session_id = llama.new_session(wire)
    ending = llama.prompt(session_id, "What is in b.txt? Use local_read.")[-1]
    assert ending["type"] == "approval.required", llama.session(session_id)["messages"]
    [call] = ending["payload"]["pending"]
    ending = llama.follow(llama.decide(session_id, call["call_id"]))[-1]
    assert llama.call(call["call_id"])["result"]["output"]["content"] == "The tea is ready."
    # A tiny model may call again, or ramble until it is stopped. Either way it has taken the result.
    rambled = "limit on output tokens" in ending["payload"].get("message", "")
    assert ending["type"] in ("turn.completed", "approval.required") or rambled, ending
    usage = llama.session(session_id)["usage"]
    assert (usage["requests"], usage["unmetered_requests"], usage["output_tokens"] > 0) == (2, 0, True)

    assert "unloaded" in llama.post("/v1/engine/unload", {})["message"]
    eventually(lambda: set(states().values()) == {"unloaded"})
