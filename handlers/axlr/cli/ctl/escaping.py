"""Text from models, tools and other people, made fit for a terminal.

A character that a terminal would obey, reorder text by, or draw as nothing is spelled out instead.
"""

import json
import re
from collections.abc import Callable

# Unicode's default-ignorable code points that `str.isprintable` lets through, and the blank Braille pattern.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_LIKE_A_MARK = re.compile(r"⇥|\u2039(?=U\+)")
_NOT_PLAIN = re.compile(r"[^ -~]")
# Wide and no-break spaces; after a character outside ASCII, what shapes an emoji or a word; keycaps; and the tags of
# the three regional flags, gbeng, gbsct and gbwls. No other tags pass, since they can spell hidden text.
_TYPOGRAPHY = re.compile(
    r"([\xa0\u2002-\u2009\u202f\u3000]|(?<=[^\x00-\x7f\u200c\u200d\ufe0f])(?:\ufe0f\u200d|[\u200c\u200d\ufe0f])"
    r"|(?<=[0-9#*])\ufe0f|(?<=\U0001f3f4)\U000e0067\U000e0062"
    r"(?:\U000e0065\U000e006e\U000e0067|\U000e0073\U000e0063\U000e0074|\U000e0077\U000e006c\U000e0073)\U000e007f)"
)


def prose(text: str, before: str = "") -> str:
    """For text that is only read, never run. `before` is the text that it goes on from."""
    context = before[-1:]
    parts = _TYPOGRAPHY.split(context + text)
    shown = "".join(part if index % 2 else escaped(part) for index, part in enumerate(parts))
    return shown[len(prose(context)) :] if context else shown


def escaped(text: str) -> str:
    """Keeps line feeds and tabs."""
    return _replace(text, _spell, "\n\t")


def exact(line: str) -> str:
    """For a line of a script or a file, where `\\t` may be just what is written. No two lines are shown alike."""
    marked = _LIKE_A_MARK.sub(lambda found: _code_point(found[0]), line)
    return _replace(marked, lambda hidden: "⇥   " if hidden == "\t" else _code_point(hidden), "")


def one_line(text: str) -> str:
    return _replace(text, _spell, "")


def escaped_json(value: object, indent: int | None = None) -> str:
    """Valid JSON that parses back to `value`."""
    return _replace(json.dumps(value, ensure_ascii=False, indent=indent), lambda hidden: json.dumps(hidden)[1:-1], "\n")


def _replace(text: str, spell: Callable[[str], str], kept: str) -> str:
    def shown(found: re.Match[str]) -> str:
        character = found[0]
        visible = character.isprintable() and not _BLANK.match(character)
        return character if visible or character in kept else spell(character)

    return _NOT_PLAIN.sub(shown, text)


def _code_point(character: str) -> str:
    return f"\u2039U+{ord(character):04X}\u203a"


def _spell(character: str) -> str:
    return character.encode("unicode_escape").decode()
