"""Provider types as data: which wire each speaks, where, and with which headers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDict
from yarl import URL

from axlr.providers import completions, messages, responses
from axlr.providers.wire import Wire
from axlr.version import __version__
from axlr_contract.config import ProviderConfig


@dataclass(frozen=True, slots=True)
class EndpointType:
    wire: Wire
    base_url: str = ""
    api_version: str = ""
    """A path segment that `base_url` may leave out."""
    key_header: tuple[str, str] = ("Authorization", "Bearer ")
    headers: Mapping[str, str] = field(default_factory=dict)
    account_header: str | None = None
    session_header: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    """Request fields, in the form of a model's `provider_options`."""


TYPES = {
    "openai-completions": EndpointType(completions.WIRE),
    "openai-responses": EndpointType(responses.WIRE, "https://api.openai.com/v1"),
    "anthropic-messages": EndpointType(
        messages.WIRE,
        "https://api.anthropic.com",
        # Anthropic's SDKs take a base URL without /v1 and OpenAI's one with it, so operators write both.
        api_version="v1",
        key_header=("x-api-key", ""),
        headers={"anthropic-version": "2023-06-01"},
    ),
    "openai-codex": EndpointType(
        responses.WIRE,
        "https://chatgpt.com/backend-api/codex",
        headers={"OpenAI-Beta": "responses=experimental", "Originator": "axlr"},
        account_header="ChatGPT-Account-ID",
        # This backend serves only reasoning models, and answers 400 to max_output_tokens.
        options={"include": ["reasoning.encrypted_content"], "max_output_tokens": None},
    ),
    "opencode-go": EndpointType(
        completions.WIRE,
        "https://opencode.ai/zen/go/v1",
        headers={"x-opencode-client": "axlr"},
        session_header="x-opencode-session",
    ),
}


class Endpoint:
    """One configured provider that is reached over HTTP."""

    def __init__(self, provider: ProviderConfig) -> None:
        self.id = provider.id
        self.type = kind = TYPES[provider.type]
        self.local_engine = provider.local_engine
        self.idle_seconds = provider.idle_timeout_seconds
        self.alternating: set[str] = set()
        """The models that have refused two user messages in a row."""
        self._base = URL(provider.base_url or kind.base_url)
        self._path = self._base.path.rstrip("/")
        if kind.api_version:
            self._path = f"{self._path.removesuffix(f'/{kind.api_version}')}/{kind.api_version}"
        self.stream_url = self.url(kind.wire.path)

        self.headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": f"axlr/{__version__}"})
        # A compressing proxy holds deltas back until it has filled a block.
        self.headers["Accept-Encoding"] = "identity"
        self.headers.update(kind.headers)
        if provider.key:
            name, prefix = kind.key_header
            self.headers[name] = prefix + provider.key
        if kind.account_header and provider.account_id:
            self.headers[kind.account_header] = provider.account_id
        self.headers.update(provider.headers)
        self._stream_headers = self.headers.copy()
        self._stream_headers.setdefault("Accept", "text/event-stream")

    def url(self, path: str) -> URL:
        """Below the base URL, whose query (Azure's `api-version`) is kept."""
        return self._base.with_path(f"{self._path}/{path}", keep_query=True)

    def root_url(self, path: str) -> URL:
        """In a local engine's own API, which sits beside its /v1."""
        return self._base.with_path(f"{self._path.removesuffix('/v1')}/{path}", keep_query=True)

    def stream_headers(self, session_id: str) -> CIMultiDict[str]:
        if self.type.session_header is None:
            return self._stream_headers
        return CIMultiDict(self._stream_headers, **{self.type.session_header: session_id})
