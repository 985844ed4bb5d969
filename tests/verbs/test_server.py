"""GetInfo, the probes, and a server whose models are listed."""

from importlib.metadata import version

import httpx2
import pytest

from tests.support.api import refused
from tests.support.model import Reply


@pytest.fixture(scope="module")
def listed(deploy_for_module):
    small = {"id": "small", "provider": "fake", "provider_model_id": "upstream-small", "context_window_tokens": 8000}
    priced = small | {"pricing_usd_per_1m": {"input": 2, "output": 10}}
    return deploy_for_module(models=[priced], defaults={"model": "small"}).api()


def test_info_names_the_version_and_the_caller(server):
    info = server.api("approver").get("/v1/info")
    assert (info["version"], info["principal_id"], info["roles"]) == (version("axlr-serve"), "approver", ["approver"])
    assert "dependencies" not in info


def test_only_admin_is_told_why_each_dependency_is_ready(api):
    dependencies = api.get("/v1/info")["dependencies"]
    assert dependencies
    assert all(dependency["ready"] for dependency in dependencies if dependency["required"])


@pytest.mark.parametrize(("verb", "path"), [("Liveness", "/livez"), ("Readiness", "/readyz")])
def test_a_probe_answers_on_its_own_listener_and_as_a_verb(server, verb, path):
    assert httpx2.get(f"http://{server.probe_address}{path}", trust_env=False).status_code == 204
    assert server.api("operator").verb(verb) is None
    with refused(404, "not_found"):
        server.api().get(path)


def test_a_model_that_is_not_listed_is_refused_everywhere(listed):
    session_id = listed.new_session("small")
    for attempt in (
        lambda: listed.new_session("large"),
        lambda: listed.post("/v1/prompt", {"prompt": "hi", "model": "large"}),
        lambda: listed.patch(f"/v1/sessions/{session_id}", {"expected_revision": 1, "model": "large"}),
    ):
        with refused(422, "invalid_model") as caught:
            attempt()
        assert "large" in caught.value.message


def test_a_prompt_uses_the_default_model_under_the_providers_name_and_is_priced(listed, model):
    script = model.script(Reply("hello", usage=(1000, 100)))
    result = listed.post("/v1/prompt", {"prompt": script.name})
    assert listed.get("/v1/info")["default_model"] == listed.session(result["session_id"])["model"] == "small"
    assert script.requests[0].model == "upstream-small"
    assert result["usage"]["cost_usd"] == pytest.approx(0.003)


def test_a_prompt_beyond_the_models_window_is_refused_and_changes_nothing(listed):
    session_id = listed.new_session("small")
    with refused(422, "invalid_prompt"):
        listed.start_turn(session_id, "word " * 50_000)
    assert listed.session(session_id)["revision"] == 1
    assert listed.prompt(session_id, "shorter")[-1]["type"] == "turn.completed"
