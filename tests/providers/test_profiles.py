"""Providers' own rules: known by a name or a host, or learnt from a refusal."""

import re

import msgspec
import pytest

from axlr.core.content import Text
from axlr.providers.profiles import LAST_RESORTS, QUIRKS, ModelProfile, profile_of
from axlr.providers.types import InlineMedia, Item, ModelCall, ToolSet, ToolSpec
from tests.support import model_dialects as dialects
from tests.support.model import WIRES, Call, HttpError, Reply
from tests.support.model_client import CHARGE, IMAGE, LOOSE, PDF, Detour, answered, ask, ask_in_vain

COMPLETIONS, RESPONSES, MESSAGES = WIRES
REASONS = {"reasoning": {"effort_levels": ["low", "high"], "default_effort": "high"}}
EVERY_DIALECT = pytest.mark.parametrize(("wire", "dialect"), dialects.DIALECTS)


def cancelled(*media):
    """Another model's call, its result, and the next prompt."""
    call = ModelCall("call_0123456789abcdef", "charge", {})
    result = Item("tool", [Text("cancelled"), *media], call_id=call.id)
    return [Item("user", [Text("pay"), *media]), Item.of("assistant", "", [call]), result, Item.of("user", "again")]


@EVERY_DIALECT
async def test_an_unnamed_provider_is_learnt_from_its_refusals_once(scripted, wire, dialect):
    step = Reply(reasoning="hm", calls=[Call("charge", {"amount": 1})])
    model, script = scripted(wire, step, "ok", "a title", step, dialect=dialect)
    tools, counts = ToolSet([CHARGE, LOOSE]), []
    for _ in range(2):
        items = cancelled()
        await ask(model, items + answered(await ask(model, items, tools=tools)), tools=tools)
        await ask(model, forced_tool="charge", max_output_tokens=50)
        counts.append(len(script.refusals))
    assert (len(script.requests), counts[1]) == (6, counts[0])


@EVERY_DIALECT
async def test_no_image_or_document_ends_a_conversation(scripted, wire, dialect):
    model, script = scripted(wire, dialect=dialect)
    await ask(model, cancelled(IMAGE, PDF))
    [sent] = script.requests
    assert (b"is left out" in sent.raw) == (sum(len(message.media) for message in sent.messages) < 4)


@pytest.mark.parametrize(
    ("name", "wire", "dialect"),
    [
        ("claude-sonnet-5-6", MESSAGES, dialects.anthropic),
        ("gemini-3-pro", COMPLETIONS, dialects.gemini),
        ("deepseek-v4-pro", COMPLETIONS, dialects.deepseek),
    ],
)
async def test_a_known_name_is_never_refused(scripted, name, wire, dialect):
    model, script = scripted(wire, dialect=dialect, name=name)
    await ask(model, cancelled(IMAGE), tools=ToolSet([LOOSE]))
    assert script.refusals == []


async def test_a_known_host_is_never_refused(catalogue_of, model):
    script = model.script(dialect=dialects.openai)
    provider = {"id": "p", "type": COMPLETIONS, "base_url": "http://api.openai.com/v1"}
    found = catalogue_of(Detour(model), providers=[provider]).resolve(script.name)
    await ask(found, tools=ToolSet(), max_output_tokens=50)
    assert (script.refusals, script.requests[0].json["max_completion_tokens"]) == ([], 50)


async def test_a_form_that_did_not_help_is_not_kept(scripted):
    quoting = HttpError(400, "this does not support images")
    model, script = scripted(COMPLETIONS, quoting, HttpError(401, "no"))
    await ask_in_vain(model, cancelled(IMAGE))
    await ask(model, cancelled(IMAGE))
    assert (model.takes_images, bool(script.requests[-1].messages[0].media)) == (True, True)


async def test_a_damaged_image_is_left_out_and_a_later_one_is_still_shown(scripted, wire):
    def refuses_damage(request):
        damaged = any(data == b"damaged" for message in request.messages for _, data in message.media)
        return HttpError(400, "Could not process image") if damaged else "ok"

    model, script = scripted(wire, then=refuses_damage)
    items = [Item("user", [InlineMedia("image/png", b"damaged", "a.png")])]
    await ask(model, items)
    assert "a.png (image/png) is left out" in script.requests[-1].prompt
    await ask(model, [*items, Item.of("assistant", "ok"), Item("user", [IMAGE])])
    assert (script.requests[-1].messages[-1].media, model.takes_images) == ([("image/png", IMAGE.data)], True)


async def test_media_reach_the_model_from_prompts_and_results(scripted, wire):
    calls = [ModelCall(id, "charge", {}) for id in "ab"]
    items = [
        Item("user", [Text("look"), IMAGE, InlineMedia("text/csv", b"\xef\xbb\xbfa,b")]),
        Item.of("assistant", "", calls),
        Item("tool", [PDF], call_id="a"),
        Item("tool", [Text("see"), IMAGE], call_id="b"),
    ]
    model, script = scripted(wire)
    await ask(model, items)
    messages = script.requests[0].messages
    assert [data for message in messages for _, data in message.media] == [IMAGE.data, PDF.data, IMAGE.data]
    assert "\na,b\n" in "".join(message.text for message in messages)
    assert messages[-1].role == ("user" if wire == COMPLETIONS else "tool")


async def test_only_a_model_known_to_read_text_alone_takes_no_images(catalogue_of, model):
    catalogue = catalogue_of(providers=[model.provider(), {"id": "demo", "type": "demo"}])
    script = model.script(dialect=dialects.openrouter)
    assert [catalogue.resolve(name).takes_images for name in ("demo", "gpt-oss:20b", script.name)] == [
        True,
        False,
        True,
    ]
    await ask(catalogue.resolve(script.name), cancelled(IMAGE))
    assert not catalogue.resolve(script.name).takes_images


SUMMARISED = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("name", "entry", "limit", "thinking"),
    [
        ("claude-sonnet-5-6", {}, 128_000, SUMMARISED),
        ("claude-sonnet-4-6", {}, 128_000, None),
        (
            "us.anthropic.claude-opus-4-8",
            REASONS | {"max_output_tokens": 200_000, "context_window_tokens": 10**6},
            128_000,
            SUMMARISED,
        ),
        ("claude-haiku-4-5-20251001", REASONS, 64_000, {"type": "enabled", "budget_tokens": 16384}),
        ("claude-sonnet-4-20250514", REASONS, 16384, {"type": "enabled", "budget_tokens": 8192}),
        ("claude-opus-5", {"provider_options": {"thinking": {"type": "disabled"}}}, 128_000, {"type": "disabled"}),
    ],
)
async def test_claude_gets_its_own_limit_and_kind_of_thinking(scripted, name, entry, limit, thinking):
    model, script = scripted(MESSAGES, name=name, entry=entry)
    await ask(model)
    assert (script.requests[0].json["max_tokens"], script.requests[0].json.get("thinking")) == (limit, thinking)


async def test_a_gpt_that_reasons_unasked_keeps_its_reasoning_and_does_without_a_refused_summary(scripted):
    model, script = scripted(RESPONSES, name="gpt-6.1-terra", dialect=dialects.openai)
    await ask(model)
    assert (len(script.refusals), script.requests[0].json["include"]) == (1, ["reasoning.encrypted_content"])


async def test_instructions_lead_the_input_where_they_would_not_be_cached(catalogue_of, model):
    script = model.script(name="gpt-6.2-sol")
    await ask(catalogue_of(Detour(model), providers=[{"id": "p", "type": RESPONSES}]).resolve(script.name))
    assert (script.requests[0].system, "instructions" in script.requests[0].json) == ("Be brief.", False)


async def test_claude_is_cached_on_chat_completions_unless_the_gateway_refuses(scripted):
    for dialect, marker in ((None, {"type": "ephemeral"}), (dialects.openai, None)):
        model, script = scripted(COMPLETIONS, name="anthropic/claude-sonnet-5.6", dialect=dialect)
        await ask(model)
        [sent] = script.requests
        assert (sent.json.get("cache_control"), sent.raw.count(b"cache_control")) == (marker, 2 if marker else 0)


async def test_a_configured_effort_is_never_dropped_to_make_tools_work(scripted):
    model, _ = scripted(COMPLETIONS, dialect=dialects.openai, entry=REASONS)
    assert "set `type: openai-responses`" in (await ask_in_vain(model)).error.message


async def test_too_many_tools_name_the_setting(scripted):
    model, _ = scripted(RESPONSES, dialect=dialects.openai)
    tools = ToolSet([ToolSpec(f"t{number}", "", {}) for number in range(129)])
    assert "`tools.allowed`" in (await ask_in_vain(model, tools=tools)).error.message


async def test_a_plain_schema_keeps_what_a_model_needs(scripted):
    model, script = scripted(COMPLETIONS, name="gemini-3-flash")
    await ask(model, tools=ToolSet([LOOSE]))
    shown = script.requests[0].tools["loose"]
    assert shown["required"] == ["items"]
    assert shown["properties"]["kind"] == {"type": "string", "enum": ["a"], "description": "Which."}
    assert shown["properties"]["node"] == {"type": "object", "properties": {"next": {"type": "object"}}}


async def test_a_plain_schema_follows_a_reference_through_a_list_and_an_escape(scripted):
    model, script = scripted(COMPLETIONS, name="gemini-3-flash")
    properties = {"a b": {"anyOf": [{"type": "integer"}]}, "same": {"$ref": "#/properties/a%20b/anyOf/0"}}
    await ask(model, tools=ToolSet([ToolSpec("twice", "", {"type": "object", "properties": properties})]))
    assert script.requests[0].tools["twice"]["properties"]["same"] == {"type": "integer"}


def test_the_table_sets_only_what_a_profile_can_hold_and_leaves_an_unknown_model_alone():
    for quirk in (*QUIRKS, *LAST_RESORTS):
        profile = quirk.applied(ModelProfile(), **dict.fromkeys(re.compile(quirk.refusal).groupindex, 1))
        assert msgspec.convert(msgspec.structs.asdict(profile), ModelProfile) == profile
    assert profile_of("qwen3:8b", "127.0.0.1", "completions") == ModelProfile()
