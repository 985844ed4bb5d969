"""The ids that adapters give out. Each names a place in a session's journal, so no adapter stores anything."""

import re
from typing import NamedTuple

from axlr.core.values import Json

_OPERATION_CHARACTERS = 8
_parse = re.compile(
    r"[a-z]+_([0-9a-f]{32})_([0-9a-f]{8})_([0-9]{1,15})(?:_([0-9a-f]{32})_([0-9]{1,15}))?",
).fullmatch


class Bookmark(NamedTuple):
    """Anyone can make one up, so it grants nothing: the verbs decide what the caller may do there."""

    session_id: str
    operation: str
    """The end of the operation's id, which is its random part."""
    sequence: int
    call_id: str = ""
    revision: int = 0
    """Of the call as it was shown. An approval holds for no other."""

    @classmethod
    def at(cls, session_id: str, operation_id: str, sequence: int) -> "Bookmark":
        return cls(session_id, operation_id[-_OPERATION_CHARACTERS:], sequence)

    @classmethod
    def of(cls, given: str | None) -> "Bookmark | None":
        """None for an id that is not one of ours."""
        found = _parse(given or "")
        return cls(found[1], found[2], int(found[3]), found[4] or "", int(found[5] or 0)) if found else None

    @classmethod
    def within(cls, session_id: str | None, given: str | None) -> "Bookmark | None":
        """None for an id that is not of this session."""
        return place if (place := cls.of(given)) and place.session_id == session_id else None

    def is_latest(self, session: Json) -> bool:
        """Whether nothing has been asked of the session since."""
        return bool(session["operation_id"].endswith(self.operation))

    def id(self, kind: str, call: Json | None = None) -> str:
        own = f"{kind}_{self.session_id}_{self.operation}_{self.sequence}"
        return f"{own}_{call['call_id']}_{call['revision']}" if call else own
