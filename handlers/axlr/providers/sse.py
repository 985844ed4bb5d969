"""The data of server-sent events, from bytes however they are split.

A stream is read in batches of all that has arrived. httpx2's EventSource pulls its own input and cannot tell where a
batch ends, and one for each batch costs 25 µs, which is more than all the rest of a delta's work here.
"""

from axlr.providers.types import ProviderError

EVENT_BYTES = 16 << 20
STREAM_BYTES = 128 << 20


class Events:
    def __init__(self) -> None:
        self._unended = bytearray()
        self._after_cr = False
        self._encoding = "utf-8-sig"
        self._total = 0
        self._last_event_at = 0

    def feed(self, data: bytes) -> list[str]:
        """The data of each event that `data` completes. Comments and other fields give nothing."""
        self._total += len(data)
        if self._total - self._last_event_at > EVENT_BYTES:
            raise ProviderError(f"the provider sent an event of more than {EVENT_BYTES >> 20} MiB")
        if self._total > STREAM_BYTES:
            raise ProviderError(f"the provider's stream is longer than {STREAM_BYTES >> 20} MiB")
        unended = self._unended
        searched = len(unended) - 1 if unended else 0
        unended += self._with_line_feeds(data) if self._after_cr or b"\r" in data else data
        if (end := unended.rfind(b"\n\n", searched)) < 0:
            return []
        events = unended[:end].decode(self._encoding, "replace")
        del unended[: end + 2]
        self._encoding = "utf-8"
        if found := list(filter(None, _data_of_each(events))):
            self._last_event_at = self._total
        return found

    def _with_line_feeds(self, data: bytes) -> bytes:
        """CR and CRLF end a line too, and a CRLF may be split between two reads."""
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r") if data else self._after_cr
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of_each(events: str) -> list[str]:
    """On the Chat Completions wire nearly every event is one line of data, and then one split finds them all."""
    if events.startswith("data: "):
        lines = events[6:].split("\n\ndata: ")
        if events.count("\n") == 2 * (len(lines) - 1):
            return lines
    return list(map(_data_of, events.split("\n\n")))


def _data_of(event: str) -> str:
    return "\n".join([line[5:].removeprefix(" ") for line in event.split("\n") if line[:5] == "data:"])
