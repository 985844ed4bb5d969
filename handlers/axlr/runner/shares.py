"""Sharing the places for runs between principals.

A run is never put out of its place, and it may hang for an hour. So some places are always kept free: a principal
takes at most 95% of what the others have left, and the last 1% go only to those who have none. A place that comes
free goes to whoever holds the fewest.
"""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from axlr.core.counts import count_down

HELD_PER_FREE = 19
RESERVED_ONE_IN = 100


class Shares:
    """Who holds how many places, and who may have the next."""

    def __init__(self, places: int) -> None:
        self.free = places
        self._reserved = -(-places // RESERVED_ONE_IN)
        self._held: Counter[str] = Counter()
        self._last_to_leave: str | None = None

    def has_room_for(self, owner: str) -> bool:
        if held := self._held[owner]:
            return self.free > self._reserved and held < HELD_PER_FREE * self.free
        return self.free > 0

    def take(self, owner: str) -> None:
        self.free -= 1
        self._held[owner] += 1

    def give_back(self, owner: str) -> None:
        self.free += 1
        count_down(self._held, owner)
        self._last_to_leave = owner

    def next_of(self, waiting: Iterable[str]) -> str | None:
        """Among equals it is the first, unless that one has just had a place."""
        owner = min(waiting, key=lambda one: (self._held[one], one == self._last_to_leave), default=None)
        return owner if owner is not None and self.has_room_for(owner) else None

    def deal(self, waiting: Mapping[str, int], most: int) -> Counter[str]:
        """Take up to `most` places for owners who wait with so many runs each."""
        dealt: Counter[str] = Counter()
        for _ in range(most):
            if (owner := self.next_of(one for one, count in waiting.items() if count > dealt[one])) is None:
                break
            self.take(owner)
            dealt[owner] += 1
        return dealt

    def put_back(self, dealt: Counter[str]) -> None:
        self.free += dealt.total()
        self._held -= dealt


class WaitingRoom:
    """A semaphore that hands out its places by `Shares`. Each owner's runs start in the order that they came."""

    def __init__(self, places: int) -> None:
        self._shares = Shares(places)
        self._lines: dict[str, OrderedDict[asyncio.Future[None], None]] = {}

    def enter_at_once(self, owner: str) -> bool:
        if entered := owner not in self._lines and self._shares.has_room_for(owner):
            self._shares.take(owner)
        return entered

    async def enter(self, owner: str) -> None:
        """After `enter_at_once` has failed, with no await in between."""
        called = asyncio.get_running_loop().create_future()
        self._lines.setdefault(owner, OrderedDict())[called] = None
        try:
            await called
        except asyncio.CancelledError:
            if called.cancelled():
                with suppress(KeyError):
                    self._step_out(owner, called)
            else:
                self.leave(owner)
            raise

    def leave(self, owner: str) -> None:
        self._shares.give_back(owner)
        while (chosen := self._shares.next_of(self._lines)) is not None:
            self._step_out(chosen, called := next(iter(self._lines[chosen])))
            if not called.cancelled():
                self._shares.take(chosen)
                called.set_result(None)
                if chosen in self._lines:
                    self._lines[chosen] = self._lines.pop(chosen)

    def _step_out(self, owner: str, called: asyncio.Future[None]) -> None:
        del self._lines[owner][called]
        if not self._lines[owner]:
            del self._lines[owner]
