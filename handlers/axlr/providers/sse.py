"""Server-sent events, from bytes however they are split."""

import codecs

# httpx-sse's public API wants an httpx response. Its decoders do no I/O, and the version is pinned for them.
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

from axlr.providers.types import ProviderError

EVENT_BYTES = 16 << 20
STREAM_BYTES = 128 << 20
_Utf8 = codecs.getincrementaldecoder("utf-8-sig")


class Events:
    def __init__(self) -> None:
        self._text = _Utf8("replace").decode
        self._lines = SSELineDecoder().decode
        self._event = SSEDecoder().decode
        self._total = 0
        self._last_event_at = 0

    def feed(self, data: bytes) -> list[str]:
        """The data of each event that `data` completes. Comments give nothing."""
        self._total += len(data)
        if self._total - self._last_event_at > EVENT_BYTES:
            raise ProviderError(f"the provider sent an event of more than {EVENT_BYTES >> 20} MiB")
        if self._total > STREAM_BYTES:
            raise ProviderError(f"the provider's stream is longer than {STREAM_BYTES >> 20} MiB")
        found = [text for event in map(self._event, self._lines(self._text(data))) if event and (text := event.data)]
        if found:
            self._last_event_at = self._total
        return found
