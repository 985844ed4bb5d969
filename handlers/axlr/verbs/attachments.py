"""Fetching an attachment again."""

from base64 import b64encode

from axlr.core.errors import ApiError
from axlr.store import attachments, blobs
from axlr.verbs.command import Command
from axlr_contract import models as api


async def get_attachment(command: Command, request: api.GetAttachment) -> api.Attachment:
    database = command.service.database
    record = await command.record(request.session_id)
    media = await attachments.find(database, record.id, request.sha256)
    if media is None:
        raise ApiError("not_found", f"sha256: session {record.id} has no such attachment")
    data = (await blobs.load(database, [media]))[media.sha256]
    return api.Attachment(name=media.name, media_type=media.media_type, data=b64encode(data).decode())
