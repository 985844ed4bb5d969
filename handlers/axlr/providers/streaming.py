"""One model request over HTTP, from its body to its last Piece, with all that may be tried when it is refused."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from msgspec.structs import replace

from axlr.providers import profiles
from axlr.providers.answer import StreamedAnswer
from axlr.providers.endpoints import Endpoint
from axlr.providers.failures import RefusalError, StaleReasoningError, TransientError, UnknownModelError
from axlr.providers.http import Backoff, Http
from axlr.providers.prices import Price
from axlr.providers.profiles import ModelProfile, Quirk
from axlr.providers.reader import Reader
from axlr.providers.types import Item, ModelRequest, Piece, ProviderError, RequestTooLongError
from axlr.providers.wire import Settings

log = logging.getLogger(__name__)

MOST_TOOLS = 128  # at OpenAI, Azure, Groq and DeepSeek
LONG_HISTORY_BYTES = 8 << 10  # less than this fits the smallest window in use, 4,096 tokens
LISTING_SECONDS = 5
LISTED_MODELS = 30
_ABOUT_CONTENT = re.compile(r"content.?(filter|policy|management)|safety|moderation|flagged|policy", re.IGNORECASE)


@dataclass(slots=True)
class ModelRoute:
    """The way to one model. Its profile keeps what refusals have taught, until the server stops."""

    http: Http
    endpoint: Endpoint
    profile: ModelProfile


class ModelExchange:
    def __init__(self, route: ModelRoute, request: ModelRequest, settings: Settings, price: Price | None) -> None:
        self._route = route
        self._http, self._endpoint = route.http, route.endpoint
        self._request = request
        self._settings = settings
        self._price = price
        self._body = b""
        self._tried: list[tuple[Quirk, dict[str, int]]] = []
        self._advice: list[str] = []

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        wire, backoff = self._endpoint.wire, Backoff(self._http, self._endpoint)
        self._body = wire.body(self._request, self._settings)
        while True:
            reader, answer = wire.reader(), None
            try:
                with closing(answer := await self._open(self._body, reader)):
                    while await answer.read():
                        if deltas := reader.take():
                            yield Piece(deltas)
                reader.check_complete()
            except ProviderError as error:
                if not reader.started:
                    if isinstance(error, StaleReasoningError) and self._drop_reasoning(error):
                        yield Piece((), reasoning_refused=True)
                        continue
                    if isinstance(error, RefusalError) and self._adapt(error):
                        continue
                    if retry := backoff.after(error):
                        yield Piece((), retry=retry)
                        await asyncio.sleep(retry.delay_seconds)
                        continue
                if deltas := reader.take(last=True):
                    yield Piece(deltas)
                failure = error if reader.started else await self._diagnosed(error)
                failure.usage = reader.bill.priced(self._price) if answer else None
                raise self._http.presentable(failure, self._advice) from None
            self._keep_lessons()
            yield Piece(reader.take(last=True), reader.reply(reader.bill.priced(self._price)))
            return

    async def _open(self, body: bytes, reader: Reader[Any]) -> StreamedAnswer:
        endpoint = self._endpoint
        headers = endpoint.stream_headers(self._request.session_id)
        return StreamedAnswer(endpoint, await self._http.open(endpoint, endpoint.stream_url, headers, body), reader)

    def _drop_reasoning(self, error: RefusalError) -> bool:
        """From now on these items are sent without their reasoning; that of later steps is sent as usual."""
        for item in self._request.items:
            if item.replay:
                item.replay = item.encoded = None
        return self._rewrite(self._settings, error)

    def _adapt(self, error: RefusalError) -> bool:
        """Whether the refusal points to another form of the request. Each is tried once."""
        # Some servers answer 500 to whatever they do not take.
        if isinstance(error, TransientError) and error.status != 500:
            return False
        lessons = list(profiles.explaining(error.words))
        if type(error) is RefusalError:
            lessons += [(quirk, {}) for quirk in profiles.LAST_RESORTS]
        for lesson in lessons:
            quirk, numbers = lesson
            if quirk.drops_latest_media and self._request.needs_media:
                continue
            if quirk.advice and quirk.advice not in self._advice:
                self._advice.append(quirk.advice)
            settings = replace(self._settings, profile=quirk.applied(self._settings.profile, **numbers))
            if all(quirk is not tried for tried, _ in self._tried) and self._rewrite(settings, error):
                self._tried.append(lesson)
                return True
        return False

    def _rewrite(self, settings: Settings, error: RefusalError) -> bool:
        body = self._endpoint.wire.body(self._request, settings)
        if body == self._body:
            return False
        self._body, self._settings = body, settings
        facts = {"session_id": self._request.session_id, "cause": self._http.presentable(error).message}
        log.warning("the provider refused a request; sending it in another form", extra=facts)
        return True

    def _keep_lessons(self) -> None:
        """Only a form that has worked is kept, because a refusal may quote any words of the request."""
        for quirk, numbers in self._tried:
            if quirk.lasting:
                self._route.profile = quirk.applied(self._route.profile, **numbers)

    async def _diagnosed(self, error: ProviderError) -> ProviderError:
        """Finds out what the provider's words leave unsaid."""
        if isinstance(error, UnknownModelError):
            self._advice += await self._models_on_offer()
        elif type(error) is RefusalError:
            if (count := len(self._request.tools.specs)) > MOST_TOOLS:
                self._advice.append(f"{count} tools were offered, and many providers take {MOST_TOOLS} at most")
                self._advice.append("choose fewer with `tools.allowed`")
            if self._request.needs_media and profiles.blames_media(error.words):
                self._advice.append("later prompts go on without the attachment that it refuses")
            elif error.status and not _ABOUT_CONTENT.search(error.words) and await self._history_is_to_blame():
                return RequestTooLongError(error.message)
        return error

    async def _history_is_to_blame(self) -> bool:
        """Overflows are worded in too many ways to list. So the same request is tried with next to no history."""
        short = replace(self._request, items=[Item.of("user", "Say OK.")])
        body, reader = self._endpoint.wire.body(short, self._settings), self._endpoint.wire.reader()
        if len(self._body) - len(body) < LONG_HISTORY_BYTES:
            return False
        try:
            with closing(await self._open(body, reader)) as answer:
                while not reader.started and await answer.read():
                    pass
        except ProviderError:
            return False
        return True

    async def _models_on_offer(self) -> list[str]:
        """Nothing if the provider lists no models, or lists this one."""
        with suppress(ProviderError, TimeoutError, LookupError, TypeError):
            async with asyncio.timeout(LISTING_SECONDS):
                listed = await self._http.json(self._endpoint, self._endpoint.url("models"), retries=0)
            names = [str(model["id"])[:100] for model in listed["data"][:1000]]
            if names and self._settings.model not in names:
                nearest = get_close_matches(self._settings.model[:100], names, LISTED_MODELS, cutoff=0)
                more = f" and {len(names) - len(nearest)} more" if len(names) > len(nearest) else ""
                return [f"provider {self._endpoint.id!r} offers {', '.join(nearest)}{more}"]
        return []
