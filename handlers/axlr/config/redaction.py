"""Which values are secret, and their removal from text."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

MASK = "[redacted]"

# A secret this long is removed wherever it occurs. A shorter one is removed only as a whole word.
DISTINCTIVE_LENGTH = 8
# Below this, an interpolated value such as "1" or "on" is left alone unless it is a credential.
TRIVIAL_LENGTH = 4

_CREDENTIAL_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api)?key|token|secret|(?:pg)?password|passwd|authorization|cookie|account_id)$", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@|[?&]password=([^&\s]+)")
_SCHEME = re.compile(r"^(?:bearer|basic) +", re.IGNORECASE)


class Redactor:
    def __init__(self, credentials: Iterable[str] = (), others: Iterable[str] = ()) -> None:
        secrets = [*credentials, *(value for value in others if len(value.strip()) >= TRIVIAL_LENGTH)]
        forms = {form for secret in secrets for form in _forms(secret.strip()) if form}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join([re.escape(MASK), *map(_pattern, self._forms)]))

    def __call__(self, text: str) -> str:
        # A substring search is many times faster than the expression, and nearly all text holds no secret.
        return self._pattern.sub(MASK, text) if any(form in text for form in self._forms) else text


def credentials_in(value: Any, name: str = "") -> Iterator[str]:
    """Strings under a name such as `key`, `Authorization` or `GITHUB_TOKEN`, and passwords in URLs."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from credentials_in(child, key)
    elif isinstance(value, list):
        for child in value:
            yield from credentials_in(child)
    elif isinstance(value, str):
        if _CREDENTIAL_NAME.search(name):
            yield _SCHEME.sub("", value)
        for match in _URL_PASSWORD.finditer(value):
            password = match[1] or match[2]
            yield from (password, unquote(password))


def _forms(secret: str) -> Iterator[str]:
    """The secret as it is, and as JSON, a Python message or a URL would spell it."""
    yield from (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""))
    # Children's output is cleaned line by line.
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 2 * DISTINCTIVE_LENGTH)


def _pattern(form: str) -> str:
    escaped = re.escape(form)
    return escaped if len(form) >= DISTINCTIVE_LENGTH else rf"(?<![A-Za-z0-9]){escaped}(?![A-Za-z0-9])"
