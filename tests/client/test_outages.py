"""Lost connections, lost replies and restarts."""

import inspect
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from axlr.client import Client, UnreachableError
from axlr_contract.config import RunsConfig
from tests.support.effects import Charge
from tests.support.model import Gate, Reply
from tests.support.waiting import eventually


@pytest.fixture(params=["blocking", "async", "axlrctl"])
def kind(request):
    """The client of `axlrctl` too, since it has a transport of its own."""
    return request.param


@pytest.fixture(scope="module")
def restartable(deploy_for_module):
    deployment = deploy_for_module()
    deployment.configure(api_listen=deployment.address)
    return deployment


class Relay:
    """Passes TCP on to a server. Once `lose_reply` is set, the next bytes from the server end the connection."""

    def __init__(self, deployment):
        host, port = deployment.address.split(":")
        self._target, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.lose_reply, self.lost, self.accepted = False, 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self.accepted += 1
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if is_reply and self.lose_reply:
                    self.lose_reply, self.lost = False, self.lost + 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(server):
    relay = Relay(server)
    yield relay
    relay.close()


def test_a_command_whose_reply_is_lost_happens_once(connect, server, relay):
    client = connect(server, "operator", url=relay.url)
    before = len(list(client.iter_tool_calls()))
    relay.lose_reply = True
    client.exec(Charge(server).arguments)
    assert (relay.lost, len(list(client.iter_tool_calls()))) == (1, before + 1)


def test_a_prompt_whose_first_event_is_lost_runs_once(connect, server, relay, model):
    client, script = connect(server, url=relay.url), model.script("first", "second")
    client.get_info()
    relay.lose_reply = True
    assert (client.run("go", model=script.name).text, relay.lost, len(script.requests)) == ("first", 1, 1)


def test_giving_up_on_a_lost_reply_tells_the_key_to_repeat_it_with(connect, server, relay):
    client = connect(server, url=relay.url, retry_seconds=0)
    client.get_info()
    relay.lose_reply = True
    with pytest.raises(UnreachableError, match="may have arrived") as raised:
        client.create_session("demo", title="lost reply")
    (made,) = [session.id for session in client.iter_sessions() if session.title == "lost reply"]
    assert client.create_session("demo", title="lost reply", idempotency_key=raised.value.idempotency_key).id == made
    client.delete_session(made)


def test_a_turn_outlasts_a_crash_without_a_gap_a_repeat_or_void_text(connect, restartable, model):
    charge, seen, outages = Charge(restartable), [], []
    script = model.script(Reply("kept. ", calls=[charge.call]), Reply(["void", Gate()]), "whole")
    client = connect(restartable, on_retry=outages.append)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.run, "go", model=script.name, approve=lambda call: True, on_event=seen.append)
        eventually(lambda: any(event.type == "text.delta" and event.payload.text == "void" for event in seen))
        restartable.kill()
        eventually(lambda: outages)
        restartable.start()
    turn = running.result()
    assert (turn.text, turn.answer, charge.runs, len(outages)) == ("kept. whole", "whole", 1, 1)
    assert "turn.restarted" in [event.type for event in seen]
    assert seen == list(client.events(turn.session_id, follow=False))


@pytest.mark.parametrize("kind", ["blocking"])
def test_an_orderly_stop_is_not_taken_for_the_end_of_a_stream(connect, restartable, model):
    client, seen = connect(restartable), []
    session = client.create_session(model.script(Reply(["void", Gate()]), "whole").name)
    client.start_turn(session.id, expected_revision=session.revision, prompt="go")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: [seen.append(event) for event in client.events(session.id, follow=False)])
        eventually(lambda: len(seen) == 2)
        restartable.stop()
        restartable.start()
    reading.result()
    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1].payload.answer == "whole"


def test_by_default_a_client_outlasts_a_stop_that_takes_all_of_its_time():
    supervisor_seconds = RunsConfig().drain_seconds + 15
    assert inspect.signature(Client).parameters["retry_seconds"].default > supervisor_seconds


def test_turns_share_one_connection(connect, server, relay):
    client = connect(server, url=relay.url)
    assert [client.run("go", model="fake").answer for _ in range(3)] == ["ok"] * 3
    assert relay.accepted == 1
