"""The bounds on one call of `web_read`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    header_seconds: float = 10
    total_seconds: float = 30
    guess_seconds: float = 5
    """For a URL that we only guessed, so that trying it leaves time for the page itself."""
    parse_seconds: float = 15
    body_bytes: int = 5 * 1024 * 1024
    redirects: int = 20
    page_characters: int = 50_000
