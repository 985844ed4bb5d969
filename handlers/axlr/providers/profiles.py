"""How providers and models differ: one table, in which each quirk is a line of data beside the fact behind it.

A quirk holds from the first request if the model's name or the provider's host gives it away. Behind a gateway
neither may, so most also have the words of the refusal, after which the request is made again in the other form.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from axlr.config.provider_types import WireName

Thinking = Literal["on_request", "by_default", "budget"]
Media = Literal["all", "latest", "none"]
Constraint = Literal["with_tools", "without_tools", "never"]


class ModelProfile(Struct, frozen=True, cache_hash=True):
    """The defaults are the form of request that the most providers take."""

    without: frozenset[str] = frozenset()
    """Optional fields that are not sent. A dot leads into an object."""
    limit_field: str = "max_tokens"
    output_tokens: int | None = None
    """The most that the model can generate in a step."""
    thinking: Thinking = "on_request"
    effort_with_tools: str | None = None
    takes_reasoning: bool = True
    calls_need_reasoning: bool = False
    calls_need_signature: bool = False
    call_id_length: int | None = None
    answers_results: bool = False
    """An assistant message must come between a tool's result and a user message."""
    alternates: bool = False
    """It must also come between any two user messages."""
    instructions_as_input: bool = False
    cache_markers: bool = False
    plain_schemas: bool = False
    takes_images: bool = True
    takes_pdf: bool = True
    media: Media = "all"
    """Which messages keep their images and documents."""
    constrains_output: Constraint = "without_tools"
    """When the provider is given the output schema. Beside tools, Groq and Gemini 2 refuse one, and on Ollama and
    other local engines its grammar silently keeps the model from calling any."""
    reports_cost: bool = False
    hosted: bool = False
    """Only its vendor serves this name, so the vendor's window and prices hold behind any address."""


@dataclass(frozen=True, slots=True)
class Quirk:
    """`model`, `host` and `refusal` are searched for, in any letter case. A named group of `refusal` sets a number."""

    changes: dict[str, Any]
    """Fields of ModelProfile. `without` adds one name to the set."""
    model: str = ""
    host: str = ""
    wire: WireName | None = None
    """Of `model`, `host` and `wire`, all that are given must match."""
    refusal: str = ""
    lasting: bool = True
    """False if the refusal is about one request's content, and so says nothing of the model."""
    advice: str = ""
    """Added to the error if the request fails all the same."""

    @property
    def drops_latest_media(self) -> bool:
        return self.changes.get("media") == "none" or bool(self.changes.keys() & {"takes_images", "takes_pdf"})

    def applied(self, profile: ModelProfile, **numbers: int) -> ModelProfile:
        without = profile.without | ({self.changes["without"]} if "without" in self.changes else set())
        return replace(profile, **{**self.changes, **numbers, "without": without})


def _unknown(field: str) -> str:
    """The ways in which servers say that they do not know a field."""
    words = r"unsupported|not supported|unknown|unrecognized|unexpected|extra[_ ]|not permitted|not allowed"
    return rf"({words}).{{0,80}}\b({field})\b|\b({field})\b.{{0,80}}({words})"


_OPENAI = r"^api\.openai\.com$|\.azure\.com$"
_OPENROUTER = r"(^|\.)openrouter\.ai$"
_REASONING_GPT = r"(^|/)(o[134]\b|gpt-([5-9]|\d\d\b)(?!.*-chat))"
_MISTRAL = r"(mi|mini|magi|code|dev)stral|mixtral|pixtral|voxtral"
_CLAUDE_5 = r"claude-[a-z]+-[5-9]\b|claude-mythos"
_BAD_MEDIA = r"image|vision|multi-?modal|media.?type|pdf|document|file_data|content.{0,20}must be a string"
_NO_IMAGES = (
    r"not a multimodal model|image_url is only supported|support (image|vision|multimodal)(s\b(?! of)| input|[^\w ]|$)"
    r"|image input is not supported|unknown variant .image_url"
)
_BAD_SCHEMA = r"invalid (json )?schema|function_?declarations|input_schema|schema conversion|parse grammar"
_BAD_OUTPUT_FORMAT = (
    r"response.?(format|schema|mime)|text\.format|output_(config\.)?format|structured.outputs?|json mode"
    r"|schema is too complex|compiled grammar"
)
_ONLY_ON_RESPONSES = r"tools with reasoning_effort|(use|only supported in) /?v1/responses"
_USE_RESPONSES = "this model takes tools with reasoning only on the Responses wire: set `type: openai-responses`"

# Later lines win. Of those that match a refusal, the first that changes the request is taken.
QUIRKS = (
    # Claude takes an output schema from 4.5 on. Others that copy its wire document none.
    Quirk({"constrains_output": "never"}, model=r".", wire="messages"),
    Quirk({"constrains_output": "with_tools"}, model=rf"claude-[a-z]+-4[-.][5-9]\b|{_CLAUDE_5}", wire="messages"),
    # From GPT-4o on, OpenAI's models choose between a call and an answer that fits.
    Quirk({"constrains_output": "with_tools"}, model=rf"(^|/)gpt-4(o|\.1)|{_REASONING_GPT}"),
    # DeepSeek's Chat Completions knows only `json_object`.
    Quirk({"constrains_output": "never"}, host=r"^api\.deepseek\.com$", wire="completions"),
    Quirk({"constrains_output": "never"}, refusal=r"response_format type is unavailable"),
    # Each provider has limits of its own on a schema, so the next one may pass.
    Quirk({"constrains_output": "never"}, refusal=_BAD_OUTPUT_FORMAT, lasting=False),
    # OpenAI's and Azure's reasoning models refuse max_tokens. DeepSeek and Ollama silently ignore the newer name.
    Quirk({"limit_field": "max_completion_tokens"}, host=r"^api\.openai\.com$"),
    Quirk({"limit_field": "max_completion_tokens"}, model=_REASONING_GPT, refusal=r"use .?max_completion_tokens"),
    Quirk({"limit_field": "max_completion_tokens"}, refusal=_unknown("max_tokens")),
    # OpenRouter documents only the older name, and Mistral on Azure refuses the newer.
    Quirk({"limit_field": "max_tokens"}, host=_OPENROUTER, refusal=_unknown("max_completion_tokens")),
    # They reason unasked, and with `store: false` that is lost between steps unless it is asked for, encrypted.
    Quirk({"thinking": "by_default"}, model=_REASONING_GPT, wire="responses"),
    # From GPT-5.4 on, Chat Completions takes tools only with reasoning off, and some models cannot turn it off.
    Quirk({"effort_with_tools": "none"}, refusal=_ONLY_ON_RESPONSES, advice=_USE_RESPONSES),
    # OpenAI gives reasoning summaries only to verified organisations.
    Quirk({"without": "reasoning.summary"}, refusal=r"verified to generate reasoning summar|reasoning\.summary"),
    # From GPT-6.2 on, `instructions` are put after the input, outside the cached prefix.
    Quirk({"instructions_as_input": True}, model=r"^gpt-6\.[2-9]", host=_OPENAI),
    # Messages needs a limit on output, which includes thinking, and refuses one above the model's own.
    Quirk({"output_tokens": 64_000}, model=r"claude-[a-z]+-4[-.]5\b"),
    Quirk({"output_tokens": 128_000}, model=rf"claude-[a-z]+-4[-.][6-9]\b|{_CLAUDE_5}"),
    # Anthropic, OpenAI, Groq and DeepSeek each name the model's own limit when they refuse a higher one.
    Quirk({}, refusal=r"max_tokens: \d+ > (?P<output_tokens>\d+)"),
    Quirk({}, refusal=r"supports at most (?P<output_tokens>\d+) (completion|output) tokens"),
    Quirk({}, refusal=r"max_\w*tokens.? must be less than or equal to .?(?P<output_tokens>\d+)"),
    Quirk({}, refusal=r"range of max_tokens is \[1, (?P<output_tokens>\d+)"),
    # Claude 5 thinks unasked, and shows nothing of it unless `display` is set.
    Quirk({"thinking": "by_default"}, model=_CLAUDE_5, wire="messages"),
    Quirk({"without": "thinking.display"}, refusal=_unknown("display")),
    # Before 4.6, Claude thinks only within a budget. From 4.7 on it refuses one.
    Quirk({"thinking": "budget"}, model=r"claude-(3|[a-z]+-4([-.][0-5]\b|-\d{8}|$))", refusal=_unknown("adaptive")),
    # Claude from 5.5 on, Fable from 5.1 on, and DeepSeek while it thinks, refuse to be made to call a tool.
    Quirk({"without": "tool_choice"}, model=r"claude-((opus|sonnet)-5[-.][5-9]|(fable|mythos)-5[-.][1-9])\b"),
    Quirk({"without": "tool_choice"}, host=r"^api\.deepseek\.com$", refusal=r"tool.choice"),
    # Claude caches nothing without a marker, also through OpenRouter or LiteLLM. Some gateways refuse markers.
    Quirk({"cache_markers": True}, model=r"claude|^~?anthropic/"),
    Quirk({"without": "cache_control"}, refusal=r"cache_control"),
    # OpenRouter puts what it charged in `usage.cost`, also for a router such as openrouter/auto.
    Quirk({"reports_cost": True}, host=_OPENROUTER),
    # Mistral's tokenizer, wherever it runs, refuses a user message after a result, and ids of any other form.
    Quirk({"answers_results": True}, model=_MISTRAL, refusal=r"role .{0,2}user.{0,2} after role .{0,2}tool"),
    Quirk({"call_id_length": 9}, model=_MISTRAL, refusal=r"tool.call.ids?\b.{0,120}(length of 9|length 9|9 char)"),
    Quirk({"call_id_length": 9}, host=r"\.mistral\.ai$"),
    # Gemma's and Mistral's chat templates, on vLLM and llama.cpp, raise this. No server says so beforehand.
    Quirk({"answers_results": True, "alternates": True}, refusal=r"roles must alternate"),
    # Groq and Cerebras refuse fields of a message that they do not know, and so did DeepSeek R1 its own reasoning.
    Quirk({"takes_reasoning": False}, refusal=_unknown(r"reasoning_content|reasoning_details|extra_content")),
    Quirk({"takes_reasoning": False}, refusal=r"property .reasoning. is unsupported"),
    # While they think, DeepSeek and Kimi refuse a step without reasoning, even another model's. A space will do.
    Quirk({"calls_need_reasoning": True}, model=r"^deepseek-(v[4-9]|flash|reasoner)|^kimi-k", wire="completions"),
    Quirk({"calls_need_reasoning": True}, refusal=r"must be passed back|missing .?reasoning_content"),
    Quirk({"calls_need_reasoning": True}, refusal=r"reasoning_content.{0,40}(missing|required)"),
    # Gemini 3 refuses a call without a thought signature, and documents a stand-in for calls that it did not make.
    Quirk({"calls_need_signature": True}, model=r"^(models/)?gemini-[3-9]", refusal=r"missing a .?thought.signature"),
    # Gemini takes a subset of JSON Schema. Grok on Azure refuses references, and llama.cpp many patterns.
    Quirk({"plain_schemas": True}, model=r"gemini", refusal=_BAD_SCHEMA),
    Quirk({"plain_schemas": True}, model=r"^grok", host=_OPENAI),
    # Moonshot does not know `strict`. Older Mistral, Azure and vLLM versions refuse any field that they do not know.
    Quirk({"without": "strict"}, host=r"^api\.moonshot\.", refusal=_unknown("strict")),
    Quirk({"without": "stream_options"}, refusal=_unknown("stream_options|include_usage")),
    Quirk({"without": "prompt_cache_key"}, refusal=_unknown("prompt_cache_key")),
    Quirk({"without": "include"}, refusal=r"encrypted content is not supported|" + _unknown("include(?=['\"`])")),
    # These models read only text. OpenAI, OpenRouter, DeepSeek, vLLM, llama.cpp and Ollama say so of others.
    Quirk({"takes_images": False}, model=r"gpt-oss|gpt-3\.5|(^|/)o[13]-mini|codestral", refusal=_NO_IMAGES),
    Quirk({"takes_images": False}, model=r"deepseek-(chat|reasoner|r1|v3|v4-pro)"),
    # On Chat Completions, Azure, vLLM, Ollama, llama.cpp and most others know no `file` part.
    Quirk({"takes_pdf": False}, host=r"\.azure\.com$", wire="completions"),
    Quirk({"takes_pdf": False}, refusal=r"(part type|variant|invalid value):? .?(input_)?file\b|support (file|pdf)"),
    Quirk({"takes_pdf": False}, refusal=r"unsupported content\[\]\.type|invalid message format", lasting=False),
    # One image that is damaged, too large or one too many would otherwise be refused at every later step.
    Quirk({"media": "latest"}, refusal=_BAD_MEDIA, lasting=False),
    Quirk({"media": "none"}, refusal=_BAD_MEDIA, lasting=False),
    # A model with open weights has whatever window and price its host gives it, so its name alone tells nothing.
    Quirk({"hosted": True}, model=r"(^|[/.])(claude-|gpt-\d|o[134]\b|gemini-|grok-)"),
    Quirk({"hosted": True}, model=rf"(^|/)deepseek-(chat|reasoner|flash|v[4-9])[\w.-]*$|({_MISTRAL})[\w-]*-latest$"),
)

# For a refusal in words that no line above knows. A history that it is about would be refused at every later step.
LAST_RESORTS = (
    Quirk({"constrains_output": "never"}, lasting=False),
    Quirk({"media": "latest"}, lasting=False),
    Quirk({"media": "none"}, lasting=False),
)


def profile_of(model: str, host: str, wire: WireName) -> ModelProfile:
    profile = ModelProfile()
    for quirk in QUIRKS:
        named = re.search(quirk.model, model, re.IGNORECASE) and re.search(quirk.host, host, re.IGNORECASE)
        if (quirk.model or quirk.host) and named and quirk.wire in (None, wire):
            profile = quirk.applied(profile)
    return profile


def explaining(refusal: str) -> Iterator[tuple[Quirk, dict[str, int]]]:
    """The quirks that a refusal points to, each with the numbers that it gives."""
    for quirk in QUIRKS:
        if quirk.refusal and (found := re.search(quirk.refusal, refusal, re.IGNORECASE)):
            yield quirk, {name: int(digits[:9]) for name, digits in found.groupdict().items()}


def blames_media(refusal: str) -> bool:
    return any(quirk.drops_latest_media for quirk, _ in explaining(refusal))
