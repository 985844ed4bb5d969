"""Server-sent events, from bytes however they are split."""

import codecs
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from axlr.providers.types import ProviderError


def _load_decoders() -> ModuleType:
    """httpx-sse's decoders need nothing of httpx, but its `__init__` imports it, which adds 0.1 s to a start.

    So its folder is mounted under a name of ours, with no `__init__`. The version is pinned for this.
    """
    installed = find_spec("httpx_sse")
    if installed is None:
        raise ModuleNotFoundError("No module named 'httpx_sse'")
    mounted = ModuleSpec(f"{__name__}_library", None, is_package=True)
    mounted.submodule_search_locations = installed.submodule_search_locations
    sys.modules[mounted.name] = module_from_spec(mounted)
    return import_module(f"{mounted.name}._decoders")


_decoders = _load_decoders()

EVENT_BYTES = 16 << 20
STREAM_BYTES = 128 << 20
_Utf8 = codecs.getincrementaldecoder("utf-8-sig")


class Events:
    def __init__(self) -> None:
        self._text = _Utf8("replace").decode
        self._lines = _decoders.SSELineDecoder().decode
        self._event = _decoders.SSEDecoder().decode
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
