"""Prompts, calls and results, between the protocol's shapes and ours."""

import re
from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import click
from acp import RequestError, schema

from axlr.cli.ctl import views
from axlr.cli.ctl.escaping import escaped, escaped_json
from axlr.context.blocks import blocks_text, is_blocks
from axlr.core.attachments import kind_of, normalised
from axlr_contract import models

INVALID_PARAMS, INTERNAL_ERROR = RequestError.invalid_params().code, RequestError.internal_error().code
MAX_NAME_CHARACTERS = 255

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


class Question(NamedTuple):
    text: str
    attachments: list[models.Attachment]


def prompt(blocks: list[Block]) -> Question:
    """Editors cut a sentence into blocks at each file that it mentions, so the file's name takes that place."""
    words: list[str] = []
    files: list[models.Attachment] = []

    def attach(name: str, media_type: str, data: str) -> None:
        name = unquote(name)[-MAX_NAME_CHARACTERS:] or "file"
        files.append(models.Attachment(name=name, media_type=media_type, data=data))
        words.append(f"[{name}]")

    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f"[{block.name}]({block.uri})")
            case schema.ImageContentBlock():
                attach(block.uri or f"image {len(files) + 1}", block.mime_type, block.data)
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
                attach(file.uri, "text/plain", b64encode(file.text.encode(errors="replace")).decode())
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                attach(blob.uri, blob.mime_type or "text/plain", blob.blob)
            case _:
                raise RequestError(INVALID_PARAMS, f"a prompt cannot hold {block.type}")
    return Question("".join(_spaced(words)), files)


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=words)


def is_image(file: models.AttachmentInfo) -> bool:
    return kind_of(normalised(file.media_type)) == "image"


def verbatim(words: str) -> schema.ContentToolCallContent:
    """Editors draw text as Markdown. Nothing in `words` can close this fence."""
    fence = "`" * (max(map(len, re.findall("`{2,}", words)), default=2) + 1)
    return schema.ContentToolCallContent(content=text(f"{fence}\n{escaped(words.rstrip())}\n{fence}"))


def output(result: models.Result) -> list[Any]:
    said = [result.error.message] if result.error else []
    match result.output:
        case {"stdout": str(out), "stderr": str(err)}:
            said += [out, err]
        case {"content": str(page)} | {"result": str(page)}:
            said.append(page)
        case dict(value):
            said.append(blocks_text(value) if is_blocks(value) else escaped_json(value, indent=2))
    return [verbatim(each.replace("\r\n", "\n")) for each in said if each.strip()]


def request(call: models.Call, folder: Path) -> list[Any]:
    """All that a terminal shows before it asks. The diff is spelled out too if the editor's view would hide a part."""
    if not call.preview:
        return [verbatim(click.unstyle(views.call_in_full(call)))]
    lines = call.preview.replace("\r\n", "\n")
    plain = views.is_whole(lines) and escaped(lines) == lines
    about = click.unstyle(views.call_in_full(call, with_diff=not plain))
    return [*_diffs(call.preview, folder / call.arguments["path"]), verbatim(about)]


def _diffs(unified: str, path: Path) -> list[schema.FileEditToolCallContent]:
    """One for each hunk, since a preview has only the lines around a change."""
    created = unified.startswith("--- /dev/null\n")
    diffs = []
    for hunk in re.split(r"^@@ .*\n", unified, flags=re.MULTILINE)[1:]:
        sides = {"-": list[str](), "+": list[str]()}
        for mark, line, unended in re.findall(r"^([-+ ])(.*)\n(\\ No newline.*)?", hunk, flags=re.MULTILINE):
            for side in sides if mark == " " else mark:
                sides[side].append(line if unended else f"{line}\n")
        old, new = map("".join, sides.values())
        diffs.append(schema.FileEditToolCallContent(path=str(path), old_text=None if created else old, new_text=new))
    return diffs


def _spaced(words: list[str]) -> list[str]:
    """No two blocks run together."""
    return [
        f" {word}" if before[-1:].strip() and word[:1].strip() else word
        for before, word in zip(["", *words], words, strict=False)
    ]
