"""What a prompt may bring besides its text. All of it is checked before anything is stored."""

import asyncio
from collections.abc import Sequence

from msgspec import json
from msgspec.structs import replace

from axlr.context import outputs
from axlr.context.text import BYTES_PER_TOKEN, size
from axlr.core.attachments import MAX_FILE_BYTES, decoded, from_base64, kind_of, normalised
from axlr.core.content import Attached, Media
from axlr.core.errors import ApiError
from axlr.core.transcript import Entry
from axlr.core.values import Json
from axlr.inspection.inspector import Inspector, UnfitError
from axlr.providers.catalogue import Model
from axlr_contract import models as api

MAX_SCHEMA_BYTES = 64 * 1024


async def check_attachments(inspector: Inspector, model: Model, given: Sequence[api.Attachment]) -> Attached:
    parts, blobs = [], {}
    for index, attachment in enumerate(given):
        try:
            media, data = await asyncio.to_thread(_read, attachment, model)
            if kind_of(media.media_type) != "text":
                media = replace(media, tokens=await inspector.file_tokens(media.media_type, data))
        except (ValueError, UnfitError) as error:
            raise ApiError("invalid_attachment", f"attachments.{index} ({attachment.name!r}): {error}") from None
        parts.append(media)
        blobs[media.sha256] = data
    return Attached(parts, blobs)


async def checked_instruction(inspector: Inspector, schema: Json) -> Entry:
    """The rail item that asks for output in this schema."""
    if len(json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise ApiError("invalid_schema", f"output_schema: it is larger than {MAX_SCHEMA_BYTES // 1024} KiB")
    try:
        await inspector.check_schema(schema)
    except UnfitError as error:
        raise ApiError("invalid_schema", f"output_schema: {error}") from None
    return outputs.instruction(schema)


def _read(attachment: api.Attachment, model: Model) -> tuple[Media, bytes]:
    kind = kind_of(media_type := normalised(attachment.media_type))
    if kind is None:
        raise ValueError(f"{media_type} is not PNG, JPEG, GIF, WebP, PDF or text")
    if (kind == "image" and not model.takes_images) or (kind == "pdf" and not model.takes_pdf):
        raise ValueError(f"the model {model.id} takes no {media_type}")
    data = _bytes_of(attachment)
    tokens = size(decoded(media_type, data)) // BYTES_PER_TOKEN + 1 if kind == "text" else 0
    return replace(Media.of(media_type, data, attachment.name), tokens=tokens), data


def _bytes_of(attachment: api.Attachment) -> bytes:
    try:
        data = from_base64(attachment.data)
    except ValueError:
        raise ValueError("its data is not standard base64 with padding, and no `data:` prefix") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it has {len(data):,} bytes, and may have {MAX_FILE_BYTES:,}; put it in the workspace")
    return data
