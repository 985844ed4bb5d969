"""A history in the shape that a profile asks for. Items that need no change are passed on, with their caches."""

import hashlib
from base64 import b32encode, b64encode
from collections.abc import Iterator, Sequence
from dataclasses import replace

from axlr.core.attachments import IMAGES, PDF
from axlr.core.content import Text
from axlr.providers.profiles import ModelProfile
from axlr.providers.types import InlineMedia, Item

NO_ANSWER = "…"


def has_media(item: Item) -> bool:
    return InlineMedia in map(type, item.content)


def shaped(items: Sequence[Item], profile: ModelProfile) -> Sequence[Item]:
    if profile.media != "all":
        latest = (
            next((item for item in reversed(items) if has_media(item)), None) if profile.media == "latest" else None
        )
        items = [item if item is latest or not has_media(item) else _without_media(item) for item in items]
    return _with_answers(items, profile) if profile.answers_results else items


def _without_media(item: Item) -> Item:
    content = [
        _as_text(part, "the provider refused it") if isinstance(part, InlineMedia) else part for part in item.content
    ]
    return replace(item, content=content, encoded=None)


def _with_answers(items: Sequence[Item], profile: ModelProfile) -> list[Item]:
    """A user message follows another wherever the rail speaks, and a result after a turn that ended early."""
    result: list[Item] = []
    for item in items:
        before = result[-1].role if result else None
        if item.role == "user" and before == "user" and profile.alternates:
            result[-1] = Item("user", [*result[-1].content, Text("\n\n"), *item.content])
        elif item.role == "user" and before == "tool":
            result += Item.of("assistant", NO_ANSWER), item
        else:
            result.append(item)
    return result


def parts_of(item: Item, profile: ModelProfile) -> list[str | InlineMedia]:
    """Adjacent texts are joined, and none is blank. The media are images and PDF that the model takes."""
    parts: list[str | InlineMedia] = []
    for part in _readable(item, profile):
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _readable(item: Item, profile: ModelProfile) -> Iterator[str | InlineMedia]:
    for part in item.content:
        if isinstance(part, Text):
            yield part.text
        elif (part.media_type in IMAGES and profile.takes_images) or (part.media_type == PDF and profile.takes_pdf):
            yield part
        else:
            yield _as_text(part, "this model cannot read it").text


def content_of(item: Item, profile: ModelProfile) -> str | list[str | InlineMedia]:
    """Plain text unless media remain, since some servers take no list of parts."""
    if not has_media(item):
        return item.text
    parts = parts_of(item, profile)
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else parts


def _as_text(media: InlineMedia, reason: str) -> Text:
    if media.media_type.startswith("text/"):
        return Text(f"\n{media.data.decode('utf-8-sig', 'replace')}\n")
    return Text(f"\n[{media.name or 'A file'} ({media.media_type}) is left out: {reason}.]\n")


def in_base64(media: InlineMedia) -> str:
    return b64encode(media.data).decode()


def data_url(media: InlineMedia) -> str:
    return f"data:{media.media_type};base64,{in_base64(media)}"


def call_id(given: str, profile: ModelProfile) -> str:
    """The same for a call and its result, in every request."""
    length = profile.call_id_length
    if length is None or (len(given) == length and given.isascii() and given.isalnum()):
        return given
    return b32encode(hashlib.sha256(given.encode()).digest()).decode()[:length]
