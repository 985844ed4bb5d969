"""The one way from stored entries to a model's history, and the only place where history is repaired or cut.

An item depends on nothing but the model and the entries up to the end of its step. So until the context starts afresh,
each request is the last one with more at its end, whichever process builds it.
"""

import asyncio
from collections.abc import Iterable, Sequence

from cachetools import LRUCache
from msgspec import json

from axlr.context import attachments
from axlr.context.results import show_all
from axlr.context.text import BYTES_PER_TOKEN, CAUTIOUS_BYTES_PER_TOKEN, render, size
from axlr.core.attachments import kind_of
from axlr.core.content import Blobs, Media, Part, Text, text_of
from axlr.core.record import SessionRecord
from axlr.core.reminders import inert
from axlr.core.transcript import Entry, ToolUse
from axlr.providers.catalogue import Model
from axlr.providers.types import InlineMedia, Item, ModelCall
from axlr.store import blobs, records
from axlr.store.database import Database
from axlr.tools.files.seen import Sight

ASSUMED_WINDOW = 128_000
RESULTS_SHARE = 0.25
ITEM_OVERHEAD_BYTES = 24
# Providers scale an image down to about this many tokens. A large file counts for more, which keeps a full window's
# images below their limits on a request's bytes.
IMAGE_TOKENS = 1600
IMAGE_BYTES_PER_TOKEN = 128
CACHE_BYTES = 32 * 2**20
CACHED_FROM_ITEMS = 16
ENTRIES_AT_ONCE = 200


def window_of(model: Model) -> int:
    return model.context_window_tokens or ASSUMED_WINDOW


def in_view(entries: Iterable[Entry], start: int) -> list[Entry]:
    """A summary is stored after the entries that it keeps, and read before them. Older summaries drop out."""
    loaded = list(entries)
    markers = [entry for entry in loaded if entry.keeps_from == start]
    return markers[-1:] + [entry for entry in loaded if entry.keeps_from is None]


class History:
    def __init__(self, model: Model, start: int, reasoning_from: int = 0) -> None:
        self.basis = model.key, window_of(model), start, reasoning_from
        self._reasoning_from = reasoning_from
        self.through = start
        self.items: list[Item] = []
        self.bytes = 0
        self.image_bytes = 0
        self.seen: list[Sight] = []
        self._model = model.key
        self._takes_images = model.takes_images
        self._step_bytes = int(window_of(model) * RESULTS_SHARE * CAUTIOUS_BYTES_PER_TOKEN)
        self._wire_ids: set[str] = set()
        self._unanswered: dict[str, tuple[str, ToolUse]] = {}
        self._answered: list[tuple[str, ToolUse, Entry]] = []
        self._blobs: dict[str, bytes] = {}

    @property
    def tokens(self) -> int:
        return self.bytes // BYTES_PER_TOKEN

    def add(self, entry: Entry, loaded: Blobs | None = None) -> None:
        """Without the `loaded` bytes of its images, a history is good only for its size."""
        if entry.role == "tool":
            if asked := self._unanswered.pop(entry.call_id or "", None):
                self._answered.append((*asked, entry))
                self._blobs |= loaded or {}
                if not self._unanswered:
                    self._add_results()
            return
        if self._unanswered:  # a fork may end between a call and its result
            self._add_results()
        if entry.role == "assistant":
            self._add_step(entry)
        elif entry.role == "rail":
            for part in entry.content:  # a summary may carry a prompt
                if type(part) is Text:
                    self._push(Item.of("user", part.text))
                else:
                    self._add_prompt([part], loaded or {})
        elif entry.content:
            self._add_prompt(entry.content, loaded or {})

    def _add_prompt(self, parts: Sequence[Part], loaded: Blobs) -> None:
        content: list[Text | InlineMedia] = []
        for part in parts:
            if type(part) is Media:
                content += attachments.shown(part, loaded)
                self.bytes += self.cost(part) + size(part.name)
                self.image_bytes += part.size
        text = inert(text_of(parts))
        self.items.append(Item("user", [*content, Text(text)]))
        self.bytes += size(text) + ITEM_OVERHEAD_BYTES

    def _add_step(self, entry: Entry) -> None:
        same_model = entry.model == self._model
        calls = []
        for index, use in enumerate(entry.tool_calls or ()):
            own = same_model and use.provider_id and use.provider_id not in self._wire_ids
            wire_id = use.provider_id if own else f"call_{use.call_id}"
            self._unanswered[use.call_id] = wire_id, use
            self._wire_ids.add(wire_id)
            arguments = (entry.asked or {}).get(index, use.arguments)
            calls.append(ModelCall(wire_id, use.tool, arguments))
            self.bytes += len(json.encode(arguments)) + ITEM_OVERHEAD_BYTES
        if entry.text or calls:
            replay = entry.replay if same_model and entry.position >= self._reasoning_from else None
            self.bytes += size(entry.reasoning or "") if replay else 0
            self._push(Item.of("assistant", entry.text, calls, replay=replay))

    def _add_results(self) -> None:
        """A step's results are cut together. Its images may take half of their share, and the first one always fits."""
        spent, attached = 0, []
        for _, _, entry in self._answered:
            parts: list[Text | InlineMedia] = []
            for image in entry.media:
                cost = self.cost(image)
                if spent and spent + cost > self._step_bytes // 2:
                    parts.append(Text("\n[One image is left out: this step's results are too large.]"))
                else:
                    spent += cost
                    parts.append(self._inline(image, self._blobs))
            attached.append(parts)
        self.bytes += spent
        room = max(self._step_bytes - spent, self._step_bytes // 2)
        results = show_all([(use, entry) for _, use, entry in self._answered], room)
        for (wire_id, _, entry), shown, parts in zip(self._answered, results, attached, strict=True):
            self._push(Item("tool", [Text(shown.text), *parts], call_id=wire_id, is_error=entry.is_error))
            if shown.sight:
                self.seen.append(shown.sight)
        for wire_id, _ in self._unanswered.values():
            self._push(Item.of("tool", render("no_result"), call_id=wire_id, is_error=True))
        self._answered, self._unanswered, self._blobs = [], {}, {}

    def _inline(self, part: Media, loaded: Blobs) -> InlineMedia:
        self.image_bytes += part.size
        return InlineMedia(part.media_type, loaded.get(part.sha256, b""), part.name)

    def cost(self, media: Media) -> int:
        """In bytes of text. A model that takes no images gets a short note from the wire."""
        if not self._takes_images and kind_of(media.media_type) not in ("text", "pdf"):
            return 4 * ITEM_OVERHEAD_BYTES
        return max(media.tokens or IMAGE_TOKENS, media.size // IMAGE_BYTES_PER_TOKEN) * BYTES_PER_TOKEN

    def _push(self, item: Item) -> None:
        self.items.append(item)
        self.bytes += size(item.text) + ITEM_OVERHEAD_BYTES


class Histories:
    """Keeps the histories of recent long sessions, so that a turn projects and encodes only what is new."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: LRUCache[str, History] = LRUCache(CACHE_BYTES, _weight)

    async def of(self, record: SessionRecord, model: Model, recent: Iterable[Entry] = ()) -> History:
        start, end, reasoning_from = record.context.start, record.entry_count, record.context.reasoning_from
        session_id = record.id
        history = self._kept.pop(session_id, None)
        if (
            history is None
            or history.basis != (model.key, window_of(model), start, reasoning_from)
            or history.through > end
        ):
            history = History(model, start, reasoning_from)
        entries = [entry for entry in recent if history.through <= entry.position < end]
        if len(entries) < end - history.through:
            entries = await records.log_entries(self._database, session_id, history.through, end)
        for count, entry in enumerate(in_view(entries, start), 1):
            history.add(entry, await blobs.load(self._database, media) if (media := entry.media) else None)
            if count % ENTRIES_AT_ONCE == 0:
                await asyncio.sleep(0)
        history.through = end
        if len(history.items) >= CACHED_FROM_ITEMS and _weight(history) <= CACHE_BYTES:
            self._kept[session_id] = history
        return history


def _weight(history: History) -> int:
    """Each item is held as text and as the wire's bytes."""
    return 2 * history.bytes + 3 * history.image_bytes + 300 * len(history.items)
