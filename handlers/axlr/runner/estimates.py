"""What a request has probably used when its provider does not say. Most say so only at the end of a stream."""

from msgspec import json
from msgspec.structs import replace

from axlr.context.projection import IMAGE_BYTES_PER_TOKEN, IMAGE_TOKENS
from axlr.context.text import BYTES_PER_TOKEN, size
from axlr.core.usage import UNMETERED, Usage
from axlr.providers.catalogue import Model
from axlr.providers.types import InlineMedia, ModelRequest, Piece, ProviderError


class Tally:
    """Follows one request, however it ends."""

    def __init__(self, model: Model, request: ModelRequest) -> None:
        self._model, self._request = model, request
        self._output_bytes = 0
        self._usage: Usage | None = UNMETERED
        """None from a refusal until an answer begins."""

    def so_far(self) -> Usage | None:
        return self._usage and self._estimated(self._usage)

    def saw(self, piece: Piece) -> Piece:
        """The piece, with an estimate in a reply that has no usage."""
        for _, text in piece.deltas:
            self._output_bytes += size(text)
        if (reply := piece.reply) is None:
            self._usage = None if piece.retry else UNMETERED
            return piece
        self._usage = reply.usage
        if not reply.usage.unmetered_requests:
            return piece
        self._output_bytes += sum(len(json.encode(call.arguments)) for call in reply.calls)
        return replace(piece, reply=replace(reply, usage=self._estimated(reply.usage)))

    def failed(self, error: ProviderError) -> None:
        """A failure before any output is taken to be free."""
        if error.usage and self._output_bytes:
            error.usage = self._estimated(error.usage)

    def _estimated(self, usage: Usage) -> Usage:
        if not usage.unmetered_requests or self._model.provider_type == "demo":
            return usage
        media = (part for item in self._request.items for part in item.content if isinstance(part, InlineMedia))
        sent = self._request.text_bytes // BYTES_PER_TOKEN + 1
        sent += sum(max(IMAGE_TOKENS, len(part.data) // IMAGE_BYTES_PER_TOKEN) for part in media)
        received = self._output_bytes // BYTES_PER_TOKEN
        likely = Usage(requests=1, input_tokens=sent, output_tokens=received)
        cost = self._model.cost_of(likely) if usage.cost_usd is None else None
        return replace(usage, estimated_tokens=sent + received, estimated_cost_usd=cost or 0)
