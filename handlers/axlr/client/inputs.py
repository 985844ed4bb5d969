"""Files and Python types, as the fields of a prompt."""

from __future__ import annotations

import mimetypes
import os
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Union

from axlr.client.errors import ClientError
from axlr.core.attachments import MAX_FILE_BYTES, kind_of
from axlr_contract.deferred import models

Attachable = Union[str, os.PathLike[str], tuple[str, bytes], tuple[str, bytes, str], "models.Attachment"]
"""A file's path; or its name and bytes, and its media type if the name does not tell."""


def attachments_field(given: Iterable[Attachable]) -> list[dict[str, str]]:
    if isinstance(given, str | os.PathLike):
        raise TypeError("attachments must be a list, also for one file")
    return [_attachment(each) for each in given]


def schema_field(output_type: Any) -> dict[str, Any]:
    """A dict is a JSON Schema already."""
    if isinstance(output_type, dict):
        return output_type
    from pydantic import TypeAdapter

    return TypeAdapter(output_type).json_schema()


def typed(output_type: Any, output: Any) -> Any:
    """Read as JSON, in which even a strict model takes a string for a date."""
    if output_type is None or isinstance(output_type, dict):
        return output
    from pydantic import TypeAdapter
    from pydantic_core import to_json

    return TypeAdapter(output_type).validate_json(to_json(output))


def _attachment(given: Attachable) -> dict[str, str]:
    if not isinstance(given, str | os.PathLike | tuple):
        return given.model_dump()
    name, data, *stated = given if isinstance(given, tuple) else _read(Path(given))
    if len(data) > MAX_FILE_BYTES:
        raise ClientError(f"{name} is over the {MAX_FILE_BYTES:,} bytes of an attachment; put it in the workspace")
    media_type = stated[0] if stated else _type_of(name, data)
    return {"name": name, "media_type": media_type, "data": b64encode(data).decode()}


def _read(path: Path) -> tuple[str, bytes]:
    with path.open("rb") as file:
        return os.fsencode(path.name).decode(errors="replace"), file.read(MAX_FILE_BYTES + 1)


def _type_of(name: str, data: bytes) -> str:
    """Source files have all sorts of endings, so one that names no type of ours is offered as text, unless binary."""
    guess = _known_types().get(Path(name).suffix.lower())
    return guess if guess and (kind_of(guess) or b"\0" in data[:1024]) else "text/plain"


@cache
def _known_types() -> dict[str, str]:
    """Python's own table. The system's differs between machines: on Windows, Excel claims `.csv`."""
    return mimetypes.MimeTypes().types_map[True] | {".webp": "image/webp", ".md": "text/markdown"}
