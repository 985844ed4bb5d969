"""Which files a prompt may carry, and how a text file's bytes are read."""

import codecs
from base64 import b64decode
from email.message import Message
from typing import Literal

Kind = Literal["image", "pdf", "text"]

MAX_FILE_BYTES = 3_000_000
"""In base64, so much fits a 4 MiB request and the reply that gives it back."""

PDF = "application/pdf"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("json", "x-ndjson", "xml", "yaml", "x-yaml", "toml", "javascript", "sql", "x-sh")
_SPELLINGS = {"image/jpg": "image/jpeg"}
_MARKS = {  # one of UTF-32's begins with one of UTF-16's
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def from_base64(text: str) -> bytes:
    """Raises ValueError. It may be broken into lines, as the `base64` program does."""
    return b64decode(text.replace("\n", "").replace("\r", ""), validate=True)


def kind_of(media_type: str) -> Kind | None:
    """Of a type as `normalised` gives it."""
    essence = media_type.partition(";")[0]
    if essence in IMAGES:
        return "image"
    if essence == PDF:
        return "pdf"
    textual = essence.startswith("text/") or essence.endswith(("+json", "+xml"))
    return "text" if textual or essence.removeprefix("application/") in _TEXTS else None


def normalised(media_type: str) -> str:
    """In lower case, with no parameter but a text's charset."""
    essence = media_type.partition(";")[0].strip().lower()
    essence, charset = _SPELLINGS.get(essence, essence), _charset(media_type)
    return f"{essence}; charset={charset}" if charset and kind_of(essence) == "text" else essence


def decoded(media_type: str, data: bytes) -> str:
    """By its byte order mark, or else its charset, or else as UTF-8. A ValueError says why it is not such text."""
    marked = next((name for name, marks in _MARKS.items() if data.startswith(marks)), None)
    charset = marked or _charset(media_type) or "utf-8"
    try:
        if codecs.lookup(charset).name in ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "utf-7"):
            raise LookupError  # Python's own, which are slow or can spell half of a character
        text = data.decode(charset).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"the charset {charset!r} is not known") from None
    except UnicodeError:
        advice = "save it as UTF-8, or name its charset, as in `text/csv; charset=windows-1252`"
        raise ValueError(f"its bytes are not {charset} text; {advice}") from None
    if "\0" in text:
        raise ValueError("it holds NUL characters, so it is binary, or UTF-16 with neither a BOM nor a charset")
    return text.replace("\r\n", "\n")


def _charset(media_type: str) -> str | None:
    header = Message()
    header["Content-Type"] = media_type
    return header.get_content_charset()
