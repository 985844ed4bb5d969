"""From the message of a failed request to the setting that would mend it."""

import re

from axlr.providers.catalogue import Model
from axlr.providers.types import ProviderError, RequestTooLongError

TEMPLATE = (
    "Use a model that was trained to call tools. A local server also needs a chat template that renders tools and "
    "their results: llama.cpp takes --jinja and --chat-template-file, and vLLM --enable-auto-tool-choice and "
    "--tool-call-parser."
)
OUTPUT_LIMIT = "Raise the model's `max_output_tokens`, or lower its `reasoning.default_effort`."

_WINDOW = "Set the model's `context_window_tokens` to what the provider really takes, or give a local server more."
_MODEL = "{provider} has no model {name}. Set `provider_model_id` to one that it offers."
_ADDRESS = "Check `base_url` of {provider}; most end in /v1. Check also that the server speaks its `type`, {type}."

# No status or code is common to providers, so this goes by wording. The first match wins.
_BY_WORDING = [
    (r"provider +offers", _MODEL),
    (r"proxy|HTTP 407", "Check `proxy`: its address, its credentials, and whether it lets {provider} be reached."),
    (r"certificate", "Check the host in `base_url` of {provider}. For a private CA, set SSL_CERT_FILE for the server."),
    (r"TLS with|not HTTP", "Check the scheme and the port in `base_url` of {provider}."),
    (
        r"connection to provider",
        "Check that {provider} is running at its `base_url`. If this host needs a proxy to reach it, set `proxy`.",
    ),
    (r"stalled", "Raise `idle_timeout_seconds` of {provider}, if the model is only slow."),
    (
        r"HTTP 402|quota|credit|billing|balance",
        "The account behind `key` of {provider} needs credit or more quota.",
    ),
    (r"HTTP 401|api[ _-]?key", "Set `key` of {provider} to a key that is valid there, and reload the configuration."),
    (r"v1/responses", "Set `type` of {provider} to openai-responses."),
    (r"does not support tools|support tool use|--jinja|--enable-auto-tool-choice", TEMPLATE),
    (
        r"model.{0,120}(not found|not exist|decommissioned|retired)|(unknown|invalid|not a valid) model"
        r"|HTTP 404: model",
        _MODEL,
    ),
    (r"HTTP 403", "Check that `key` of {provider} may use {name}, and from this host's region."),
    (r"HTTP (3\d\d|404|405)|not an event stream|ended before", _ADDRESS),
    (r"HTTP 429", "No setting is at fault: {provider} limits the rate of this key. Try again in a minute."),
    (r"template|jinja", TEMPLATE),
    (r"HTTP (408|5\d\d)|overloaded", "{provider} is overloaded, down or still loading the model. Try again later."),
    (r"limit on output tokens", OUTPUT_LIMIT),
    (r"max_(output_|completion_)?tokens", "Check the model's `max_output_tokens`."),
    (r"reasoning|thinking|effort", "Set the model's `reasoning` to the effort levels that it takes, or remove it."),
    (
        r"HTTP 4\d\d",
        "If the message names a field, set it in the model's `provider_options`, where null removes it. "
        "Otherwise check that {provider} speaks its `type`, {type}.",
    ),
]


def remedy_for(error: ProviderError, model: Model) -> str | None:
    if isinstance(error, RequestTooLongError):
        return _WINDOW
    # The operator chose these names, and a provider called `proxy` says nothing of the fault.
    message = re.sub(rf"(?<!\w){re.escape(model.name)}(?!\w)", "", error.message.replace(repr(model.provider_id), ""))
    for wording, remedy in _BY_WORDING:
        if re.search(wording, message, re.IGNORECASE):
            text = remedy.format(provider=f"provider {model.provider_id!r}", type=model.provider_type, name=model.name)
            return text[0].upper() + text[1:]
    return None
