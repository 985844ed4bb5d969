"""Both adapters on servers of their own: crashes, several nodes, the rate limit, and loading."""

import subprocess
import sys

import openai
import pytest

from tests.adapters.clients import SETTINGS, Thread, resume, sdk, until
from tests.cluster.nodes import WEB, WORKER, Cluster, together
from tests.support.database import postgres_database
from tests.support.effects import Charge
from tests.support.model import Gate, Reply


def void_then_whole(model):
    return model.script(Reply(["Void", Gate()]), "Whole")


def test_after_a_crash_in_mid_answer_a_retry_has_only_the_finished_answer(deploy, model):
    server = deploy(**SETTINGS)
    request = {"model": "default", "input": void_then_whole(model).name}
    thread = Thread(server).add(void_then_whole(model).name)
    with sdk(server).responses.create(stream=True, **request) as response, thread.stream() as run:
        until(response, "response.output_text.delta")
        until(run, "TEXT_MESSAGE_CONTENT")
    assert thread.said() == ["Void"]
    server.restart()
    retry = sdk(server)
    request["extra_headers"] = {"x-stainless-retry-count": "1"}
    assert retry.responses.create(**request).output_text == "Whole"
    events = retry.responses.create(stream=True, **request)
    assert [event.delta for event in events if event.type == "response.output_text.delta"] == ["Whole"]
    server.api().wait_for(thread.session()["id"], "complete")
    assert (thread.run()["type"], thread.said()) == ("RUN_FINISHED", ["Whole"])


def test_a_request_counts_once_against_the_rate(deploy):
    server = deploy(**SETTINGS, limits={"requests_per_minute": 4})
    client, thread = sdk(server, max_retries=0), Thread(server)
    first = client.responses.create(model="default", input="a")
    client.responses.create(model="default", input="b", previous_response_id=first.id)
    assert [thread.add(text).run()["type"] for text in "ab"] == ["RUN_FINISHED"] * 2
    with pytest.raises(openai.RateLimitError) as refusal:
        for _ in range(10):
            client.models.list()
    assert (refusal.value.type, "retry-after" in refusal.value.response.headers) == ("rate_limit_error", True)
    response = thread.add("c").post()
    assert (response.status_code, response.json()["type"]) == (429, "RUN_ERROR")


def test_the_server_starts_without_them():
    check = "import sys, axlr.server; print([m for m in sys.modules if m.startswith(('axlr.adapters', 'ag_ui'))])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"


@pytest.mark.slow
def test_any_node_continues_and_a_lost_worker_leaves_no_void_text_in_an_answer(deploy, model):
    with postgres_database(migrated=True) as url:
        cluster = Cluster(deploy, url)
        one, other, worker = together(*(cluster.node(*kind, **SETTINGS) for kind in (WEB, WEB, WORKER)))
        charges = Charge(one), Charge(one)
        paused = sdk(one).responses.create(model="default", input=model.script(charges[0].call, "Charged").name)
        approval = [{"type": "mcp_approval_response", "approval_request_id": paused.output[0].id, "approve": True}]
        thread = Thread(one).add(model.script(charges[1].call, "Charged").name)
        interrupted = thread.run()
        for thread.server in other, one:
            done = sdk(thread.server).responses.create(model="default", input=approval, previous_response_id=paused.id)
            thread.run(resume=resume(interrupted))
            assert ([done.output_text], [each.runs for each in charges]) == (thread.said(), [1, 1])

        request = {"model": "default", "input": void_then_whole(model).name, "extra_headers": {"Idempotency-Key": "k"}}
        thread = Thread(one).add(void_then_whole(model).name)
        with sdk(one).responses.create(stream=True, **request) as response, thread.stream() as run:
            until(response, "response.output_text.delta")
            until(run, "TEXT_MESSAGE_CONTENT")
            worker.kill()
            cluster.node(*WORKER, **SETTINGS).start()
            with pytest.raises(openai.APIError, match="void"):
                list(response)
            assert list(run)[-1]["code"] == "turn_restarted"
        thread.server = other
        assert (thread.run()["type"], thread.said()) == ("RUN_FINISHED", ["Whole"])
        assert sdk(other).responses.create(**request).output_text == "Whole"
        for node in deploy.made:
            node.kill()
