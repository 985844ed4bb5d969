"""Turns the many shapes of a provider's error into one ProviderError."""

import json
import re
from contextlib import suppress
from typing import Any

from axlr.providers.types import ProviderError, RequestTooLongError

# No status or code is common to providers, so this holds their codes and their wording.
_TOO_LONG = re.compile(
    "|".join(
        [
            r"context[_ ](length|window)[_ ]exceeded",  # OpenAI, Groq, Anthropic's stop reason
            r"maximum (context|prompt) length",  # OpenAI, OpenRouter, DeepSeek, vLLM, Mistral, xAI
            r"exceeds? the (available |model's )?context",  # OpenAI Responses, llama.cpp, Ollama
            r"exceed_context_size|exceed context limit",  # llama.cpp, Anthropic
            r"(prompt|input) (is )?too long|request_too_large",  # Anthropic, Bedrock
            r"input token count.{0,40}exceeds",  # Gemini
            r"greater than the context length",  # LM Studio
            r"exceeded model token limit",  # Moonshot
        ]
    ),
    re.IGNORECASE,
)

# Claude ties thinking to all that came before it, and OpenAI ties encrypted reasoning to an organisation. So a
# compaction, a changed tool list or another key can make stored reasoning unacceptable for good.
_STALE_REASONING = re.compile(
    r"invalid `?(signature|data)`? in `?(redacted_)?thinking"
    r"|invalid_encrypted_content|encrypted content .{0,200}could not be",
    re.IGNORECASE,
)


class StaleReasoningError(ProviderError):
    """The provider refuses reasoning that it once gave."""


class AlternationError(ProviderError):
    """The model's chat template wants an answer between any two user messages."""


class TransientError(ProviderError):
    """The same request may succeed later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def reported(error: Any, prefix: str = "", *, too_long: bool = False) -> ProviderError:
    """`error` is what the provider sent: a JSON value, or plain text."""
    message, whole = prefix + (_message(error) or "no reason was given"), str(error)
    if too_long or _TOO_LONG.search(whole):
        return RequestTooLongError(message)
    if "roles must alternate" in whole:
        return AlternationError(message)
    return StaleReasoningError(message) if _STALE_REASONING.search(whole) else ProviderError(message)


def from_body(body: bytes) -> Any:
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _message(error: Any) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(upstream)}}:
            # OpenRouter's own message is only "Provider returned error".
            return f"{message}: {upstream}"
        case {"error": dict(inner)} | [inner]:
            return _message(inner)
        case {"message": str(message)} | {"error": str(message)} | {"detail": str(message)} | str(message):
            return message.strip()
    return json.dumps(error) if error else ""
