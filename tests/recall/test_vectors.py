import threading
from contextlib import contextmanager

import pytest

from tests.bench.search.quality import MINILM
from tests.support.deployment import Deployment
from tests.support.model import FakeModel, HttpError
from tests.support.search import converse, found, index_at_rest, operate, require_vectors, run_index, tool_output
from tests.support.waiting import PATIENCE, eventually

TOPICS = [("cat", "feline"), ("car", "automobile"), ("sea", "ocean")]
SMALL = {
    "id": "small",
    "provider": "fake",
    "provider_model_id": "topics",
    "dimensions": len(TOPICS),
    "document_prefix": "passage: ",
    "query_prefix": "query: ",
}
SETTINGS = {
    "embedding_models": [SMALL],
    "search": {"embedding_model": "small", "workspace": {}},
    "tools": {"allowed": ["workspace_search", "search_conversations"]},
    "runs": {"heartbeat_seconds": 1},
}


def by_topic(request):
    return [[sum(word in text.split() for word in topic) for topic in TOPICS] for text in request["input"]]


@pytest.fixture(scope="module")
def model():
    require_vectors()
    with FakeModel() as model:
        model.embed = by_topic
        yield model


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    with Deployment(tmp_path_factory.mktemp("vectors"), model.base_url, forked=True, **SETTINGS) as deployment:
        yield deployment.start()


@contextmanager
def embedding_by(model, function):
    model.embed = function
    try:
        yield
    finally:
        model.embed = by_topic


@contextmanager
def held(model, prefix):
    """Requests for texts with this prefix get no answer until the block ends. Yields the event that one has come."""
    arrived, released = threading.Event(), threading.Event()

    def embed(request):
        if request["input"][0].startswith(prefix):
            arrived.set()
            released.wait(PATIENCE)
        return by_topic(request)

    with embedding_by(model, embed):
        try:
            yield arrived
        finally:
            released.set()


def vectors(server):
    return {one["model"]: one for one in operate(server, "coverage")["vector"]}


def test_a_message_is_found_by_its_meaning_by_its_owner_until_it_is_deleted(server, api, model):
    session = converse(api, model, "my cat sleeps")
    assert found(api, "feline") == [(session, 1)]
    sent = [text for request in model.embedding_requests for text in request["input"]]
    assert {"passage: my cat sleeps", "query: feline"} <= {*sent}
    converse(server.api("other_client"), model, "unrelated")
    assert found(server.api("other_client"), "feline") == []

    admin = server.api("admin")
    converse(admin, model, "a cat")
    later = converse(admin, model, "another cat")
    found(admin, "feline")
    hits = tool_output(admin, "search_conversations", query="feline", after=admin.session(later)["created_at"])["hits"]
    assert [hit["session_id"] for hit in hits] == [later]

    embedded = vectors(server)["small"]["embedded"]
    api.delete(f"/v1/sessions/{session}")
    assert found(api, "feline") == []
    assert vectors(server)["small"]["embedded"] == embedded - 2


def test_an_outage_leaves_search_working_and_shows_in_the_coverage(server, api, model):
    with embedding_by(model, lambda request: HttpError(400, "out of order")):
        session = converse(api, model, "the car broke down")
        assert (found(api, "broke"), found(api, "automobile")) == ([(session, 1)], [])
        eventually(lambda: vectors(server)["small"]["failed"] == 2)
        assert "out of order" in operate(server, "coverage", as_json=False)
        assert not operate(server, "coverage")["complete"]
    operate(server, "retry-failed")
    eventually(lambda: operate(server, "coverage")["complete"])
    assert found(api, "automobile") == [(session, 1)]


def test_a_text_that_the_provider_refuses_does_not_keep_others_out(server, api, model):
    def fussy(request):
        return HttpError(400, "no") if any("poison" in text for text in request["input"]) else by_topic(request)

    with embedding_by(model, fussy):
        bad = converse(api, model, "poison", "poison")
        eventually(lambda: vectors(server)["small"]["failed"] == 2)
        good = converse(api, model, "the sea is calm")
        eventually(lambda: found(api, "ocean") == [(good, 1)])
        for session in (bad, good):
            api.delete(f"/v1/sessions/{session}")
        eventually(lambda: operate(server, "coverage")["complete"])


@pytest.mark.parametrize("answer", [[[1, 2]], [], [["a", "b", "c"]], [[1, None, 3]], HttpError(200, body=b"[1]")])
def test_a_malformed_embedding_of_the_query_gives_the_lexical_result(api, model, answer):
    session = converse(api, model, "a puffin")
    assert found(api, "puffin")
    with embedding_by(model, lambda request: answer):
        assert found(api, "puffin")[0] == (session, 1)


def test_a_query_does_not_wait_for_a_provider_that_hangs(api, model):
    session = converse(api, model, "a petrel")
    found(api, "petrel")
    with held(model, "query"):
        assert found(api, "petrel") == [(session, 1)]


def test_replies_are_incomplete_while_vectors_are_on_their_way(api, model):
    with held(model, "passage") as arrived:
        session = converse(api, model, "a skua")
        assert arrived.wait(PATIENCE)
        reply = api.get("/v1/search", q="skua")
        assert (reply["hits"][0]["session_id"], reply["complete"]) == (session, False)
    assert found(api, "skua")


def test_a_rebuild_shows_nothing_until_it_is_whole_and_goes_on_after_a_crash(server, model):
    api = server.api("admin")

    def texts(query):
        return [hit["text"] for hit in tool_output(api, "workspace_search", query=query)["hits"]]

    (server.workspace / "a.txt").write_text("old ocean")
    (server.workspace / "b.txt").write_text("unchanged")
    run_index(api)
    (server.workspace / "a.txt").write_text("fresh ocean")
    model.embedding_requests.clear()
    run_index(api, "/v1/rag/update")
    assert [request["input"] for request in model.embedding_requests] == [["passage: a.txt\nfresh ocean"]]

    (server.workspace / "a.txt").write_text("newest ocean")
    with held(model, "passage") as arrived:
        api.post("/v1/rag/index")
        assert arrived.wait(PATIENCE)
        status = api.get("/v1/rag")
        assert (status["status"], status["progress"]["total_files"]) == ("running", 2)
        assert texts("sea") == ["fresh ocean"]
        server.kill()
    server.start()
    assert index_at_rest(api)["status"] == "idle"
    assert texts("sea") == ["newest ocean"]


def test_a_model_is_fixed_once_it_has_vectors_and_is_replaced_under_a_new_id(deploy, model):
    server = deploy(**SETTINGS)
    api = server.api("client")
    session = converse(api, model, "my cat")
    assert found(api, "feline")
    server.kill()

    server.configure(embedding_models=[SMALL | {"revision": "2", "query_prefix": "", "batch_size": 1}])
    server.spawn()
    assert server.process.wait(PATIENCE) != 0
    assert "embedding_models[0].revision" in server.log_text()
    assert "embedding_models[0].query_prefix" in server.log_text()

    successor = SMALL | {"id": "next", "revision": "2"}
    server.configure(embedding_models=[successor], search={"embedding_model": "next"}, tools=None)
    server.start()
    assert found(api, "feline") == [(session, 1)]
    assert {name: (one["use"], one["embedded"]) for name, one in vectors(server).items()} == {
        "small": ("removed", 2),
        "next": ("active", 2),
    }
    assert operate(server, "prune") == {"pruned": {"small": 2}}
    model.embedding_requests.clear()
    operate(server, "backfill")
    eventually(lambda: operate(server, "coverage")["complete"])
    assert found(api, "feline") == [(session, 1)]
    assert list(vectors(server)) == ["next"]
    assert all(request["input"] == ["query: feline"] for request in model.embedding_requests)


@pytest.mark.live
def test_the_real_minilm_finds_a_conversation_that_shares_no_word_with_the_query(deploy):
    api = deploy(**MINILM).api("client")
    prompts = ["My puppy keeps chewing shoes", "Quarterly taxes are due soon", "Postgres refuses new connections"]
    sessions = [api.post("/v1/prompt", {"prompt": prompt, "model": "demo"})["session_id"] for prompt in prompts]
    for query, session in zip(["dog destroys footwear", "IRS deadline", "database outage"], sessions, strict=True):
        assert found(api, query)[0][0] == session
