import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import refused
from tests.support.chat import Chat
from tests.support.model import Call
from tests.support.search import converse, found, operate, search, tool_output
from tests.support.waiting import eventually


def test_a_hit_names_its_message_and_shows_the_words_that_matched(api, model):
    filler = "Nothing of note happens in this sentence. " * 100
    session = converse(api, model, "Where to?", f"{filler}Take the ferry to Spitsbergen. {filler}", title="Holiday")
    [hit] = search(api, "spitsbergen")["hits"]
    assert (hit["session_id"], hit["message_seq"], hit["title"]) == (session, 2, "Holiday")
    assert hit["time"] == api.session(session)["messages"][1]["time"]
    assert "Take the ferry to Spitsbergen." in hit["excerpt"]
    assert len(hit["excerpt"]) < 250


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("the quokka migrated overnight", "Quokkas migrating, I think, by bicycle"),
        ("we ordered crème brûlée", "creme brulee"),
        ("a pate from Lodz", "PÂTÉ Łódź"),
        ("我们明天去北京吃烤鸭", "烤鸭"),
        ("昨日はデータベースを移行した", "データ"),
        ("서울에서 만났다", "서울"),
        ("ฉันชอบกินข้าวผัด", "ข้าวผัด"),
        ("Мы обсуждали Ёлку", "елку"),
        ("यह हिन्दी वाक्य है", "हिन्दी"),
        ("call reconcileLedgerEntries first", "ledger"),
        ("see MAX_FLUX_CAPACITY", "maxFluxCapacity"),
        ("the hyperparametersweeper crashed", "parametersweep"),
        ("deploy it on kubernetes", "kuberentes"),
        ("before\0narwhal\0after", "\0narwhal"),
    ],
)
def test_a_message_is_found_by_words_that_are_not_quite_its_own(api, model, text, query):
    session = converse(api, model, text)
    assert found(api, query)[0] == (session, 1)


def test_half_of_a_chinese_word_is_no_hit(api, model):
    whole, _ = converse(api, model, "他在上海工作"), converse(api, model, "海边的早上")
    assert found(api, "上海") == [(whole, 1)]


def test_more_of_the_words_and_their_order_rank_higher(api, model):
    texts = ["amber walrus sings loudly", "sings loudly walrus amber", "walrus sleeps very soundly"]
    sessions = [converse(api, model, text) for text in texts]
    assert found(api, "amber walrus sings") == [(session, 1) for session in sessions]


@settings(max_examples=40)
@given(st.text(max_size=60) | st.lists(st.sampled_from([*"\"'*^:()-+%_\\&|!<>{}\0", " OR ", "NEAR", "x"])).map("".join))
def test_any_query_is_just_words(server, query):
    assert "hits" in server.api("client").verb("SearchSessions", q=f"{query}.")


def test_search_syntax_has_no_meaning(api, model):
    session = converse(api, model, "ocelot and pangolin")
    for query in ("ocelot NOT pangolin", 'ocelot -pangolin "', "title:ocelot*", "ocelot & !pangolin", "(ocelot"):
        assert found(api, query)[0] == (session, 1)
    assert found(api, "%") == found(api, "*") == []


def test_a_title_is_found_until_it_is_changed(api, model):
    session = converse(api, model, "hello", title="Tundra logistics")
    assert found(api, "tundra") == [(session, 1)]
    api.patch(f"/v1/sessions/{session}", {"expected_revision": api.session(session)["revision"], "title": "Savanna"})
    assert (found(api, "tundra"), found(api, "savanna")) == ([], [(session, 1)])
    api.patch(f"/v1/sessions/{session}", {"expected_revision": api.session(session)["revision"], "title": None})
    assert found(api, "savanna") == []


def test_a_session_without_messages_is_found_by_its_title(api):
    session = api.post("/v1/sessions", {"model": "fake", "title": "Empty\0 aviary"})["id"]
    assert found(api, "aviary") == [(session, 0)]


def test_nobody_finds_or_reads_another_principals_text(server, api, model):
    session = converse(api, model, "the passphrase is marzipan", title="Confidential marzipan")
    assert found(api, "marzipan") == [(session, 1)]
    for other in (server.api("other_client"), server.api("admin")):
        own = converse(other, model, "something of my own")
        assert found(other, "marzipan") == found(other, "marzipam") == found(other, "confidential") == []
        assert tool_output(other, "search_conversations", query="marzipan")["hits"] == []
        timeline = tool_output(other, "search_conversations", mode="timeline")
        assert [one["session_id"] for one in timeline["sessions"]] == [own]
        assert other.run_tool("conversation_read", {"session_id": session})["result"]["error"]["code"] == "not_found"


def test_a_deleted_session_leaves_no_hit_and_its_fork_stays(server, api, model):
    session = converse(api, model, "axolotl husbandry", title="Axolotls")
    fork = api.post(f"/v1/sessions/{session}/forks")["id"]
    assert set(found(api, "axolotl")) == {(session, 1), (fork, 1)}
    chunks = operate(server, "coverage")["lexical"]["chunks"]
    api.delete(f"/v1/sessions/{session}")
    assert [hit["session_id"] for hit in api.get("/v1/search", q="axolotl")["hits"]] == [fork]
    eventually(lambda: operate(server, "coverage")["lexical"]["chunks"] == chunks - 2)


@pytest.mark.sqlite
def test_a_deleted_sessions_words_leave_the_index_files(server, api, model):
    def on_disk():
        return any(b"qzvxwkjq" in path.read_bytes() for path in server.state_dir.glob("search.db*"))

    session = converse(api, model, "my secret is qzvxwkjq")
    assert found(api, "qzvxwkjq")
    assert on_disk()
    api.delete(f"/v1/sessions/{session}")
    eventually(lambda: not on_disk())


def test_pages_follow_each_other_without_gaps_or_repeats(api, model):
    for number in range(3):
        converse(api, model, f"capybara number {number}", "a capybara indeed")
    first = search(api, "capybara", limit=4)
    second = search(api, "capybara", limit=4, cursor=first["next_cursor"])
    assert first["hits"] + second["hits"] == search(api, "capybara")["hits"]
    assert (len(second["hits"]), second["next_cursor"]) == (2, None)
    with refused(400, "invalid_cursor"):
        api.get("/v1/search", q="capybara", cursor="x")


def test_hits_go_on_past_the_best_hundred(api, model):
    session = converse(api, model, "wombat", "wombat")
    forks = {api.post(f"/v1/sessions/{session}/forks")["id"] for _ in range(60)}
    assert len(found(api, "wombat")) == 100
    hits = search(api, "wombat", limit=1000)["hits"]
    assert (len(hits), {hit["session_id"] for hit in hits}) == (122, {session, *forks})


def test_an_old_phrase_of_common_words_is_found_behind_many_newer_chunks(api, model):
    old = converse(api, model, "lorem " * 150 + "north east south west")
    converse(api, model, "\n\n".join(["west south east north " * 40] * 400))
    assert (old, 1) in found(api, "north east south west")


def test_the_agent_finds_other_sessions_and_not_its_own_prompt(api, model):
    earlier = converse(api, model, "the boiler code is tamarind")
    search(api, "tamarind")
    chat = Chat(api, model, Call("search_conversations", {"query": "boiler code"}), "found it")
    [completed] = [event for event in chat.prompt("what was the boiler code?") if event["type"] == "tool.completed"]
    assert [hit["session_id"] for hit in completed["payload"]["result"]["output"]["hits"]] == [earlier]
    assert found(api, "tamarind") == [(earlier, 1)], "a tool's result is not indexed"


def test_a_period_limits_hits_and_the_timeline(api, model):
    sessions = [converse(api, model, "lighthouse visit") for _ in range(3)]
    search(api, "lighthouse")
    after, before = (api.session(session)["created_at"] for session in sessions[1:])
    hits = tool_output(api, "search_conversations", query="lighthouse", after=after, before=before)["hits"]
    assert [hit["session_id"] for hit in hits] == [sessions[1]]
    timeline = tool_output(api, "search_conversations", mode="timeline", after=after)["sessions"]
    assert [(one["session_id"], one["last_message_seq"]) for one in timeline] == [(sessions[2], 2), (sessions[1], 2)]
    assert tool_output(api, "search_conversations", mode="timeline", before="2001-01-01")["sessions"] == []


@pytest.mark.parametrize(
    "arguments",
    [{}, {"query": "x", "after": "last week"}, {"query": "x", "after": "2002-01-01", "before": "2001-01-01"}],
)
def test_a_search_that_makes_no_sense_says_why(api, arguments):
    assert api.run_tool("search_conversations", arguments)["result"]["error"]["code"] == "invalid_arguments"


def test_reading_pages_through_a_session_and_within_a_long_message(api, model):
    answer = "".join(f"{number} " for number in range(12_000))
    session, texts, position = converse(api, model, "count", answer), {}, {"message_seq": 1}
    api.prompt(session, "thanks")
    while position["message_seq"]:
        page = tool_output(api, "conversation_read", session_id=session, **position)
        assert sum(len(message["content"]) for message in page["messages"]) <= 24_000
        for message in page["messages"]:
            texts[message["seq"]] = texts.get(message["seq"], "") + message["content"]
        position = {"message_seq": page["next_message_seq"], "offset": page.get("next_offset", 0)}
    assert texts == {1: "count", 2: answer, 3: "thanks", 4: "ok"}


def test_indexing_survives_a_crash_and_the_loss_of_the_index(deploy, model):
    server = deploy()
    api = server.api("client")
    session = converse(api, model, "gannet colony")
    server.restart()
    assert found(api, "gannet") == [(session, 1)]
    with refused(501, "not_implemented"):
        server.api("admin").post("/v1/rag/index")
    server.kill()
    if "database_url" in server.config:
        operate(server, "backfill")
    else:
        for path in server.state_dir.glob("search.db*"):
            path.write_bytes(b"not a database" * 100)
    server.start()
    assert found(api, "gannet") == [(session, 1)]
    assert operate(server, "coverage")["lexical"]["chunks"] == 2
