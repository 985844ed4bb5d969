"""What each principal has spent on models. It outlives sessions, and holds no text.

A step appends one row to `charges` in its own transaction, so it is counted exactly as often as it is stored, and waits
for no row that others write. `roll_up` later moves the rows into totals by UTC day. Each read is one statement over
both, so it sees every charge once.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    ColumnElement,
    Select,
    Table,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    text,
    union_all,
)

from axlr.core.usage import Usage
from axlr.store.database import Database, Row, Write
from axlr.store.tables import USAGE_COUNTS, charges, usage_by_day, usage_by_principal

Grouping = Literal["principal", "agent", "model", "day"]

ROLL_UP_SECONDS = 1
BATCH = 200
SPANS = (64, 8, 1)
"""A principal's totals are kept for runs of so many days, so that a few dozen of them cover any period."""
MAX_COUNT = 2**40
"""A provider may report any number, and sums must fit in 64 bits."""

_Rows = Select[*tuple[Any, ...]]

_OWN_COUNTS = [name for name in USAGE_COUNTS if name != "unpriced_requests"]
"""Those that a Usage has."""
_AMOUNTS = (*USAGE_COUNTS, "cost_usd", "estimated_tokens", "estimated_cost_usd")
_LIMIT = bindparam("limit", type_=BigInteger)


class Total(NamedTuple):
    key: str
    usage: Usage
    unpriced_requests: int


def today() -> int:
    """Days are stored as their ordinals."""
    return datetime.now(UTC).toordinal()


def charge(principal: str, agent: str, model: str, usage: Usage) -> Write:
    counts = {name: min(getattr(usage, name), MAX_COUNT) for name in _OWN_COUNTS}
    unpriced = usage.requests if usage.cost_usd is None else 0
    row = {"day": today(), "principal": principal, "agent": agent, "model": model}
    estimate = {"estimated_tokens": usage.estimated_tokens, "estimated_cost_usd": usage.estimated_cost_usd}
    return Write(_ADD, row | counts | estimate | {"unpriced_requests": unpriced, "cost_usd": usage.cost_usd})


def _adding_to(table: Table) -> ClauseElement:
    names, keys = table.c.keys(), ", ".join(table.primary_key.columns.keys())
    sums = (f"{one} = coalesce({table}.{one} + excluded.{one}, {table}.{one}, excluded.{one})" for one in _AMOUNTS)
    return text(
        f"INSERT INTO {table} ({', '.join(names)}) VALUES (:{', :'.join(names)}) "
        f"ON CONFLICT ({keys}) DO UPDATE SET {', '.join(sums)}"
    )


_ADD = insert(charges).values({name: bindparam(name) for name in charges.c.keys()[1:]}).inline()
_OLDEST = select(charges).order_by(charges.c.id).limit(BATCH)
_DROP = delete(charges).where(charges.c.id == bindparam("key"))
_ADD_TO = {table: _adding_to(table) for table in (usage_by_day, usage_by_principal)}


async def roll_up(database: Database) -> bool:
    """One batch, which conflicts if another node has taken any of it. Returns whether there may be more."""
    if rows := await database.fetch(_OLDEST):
        drops = [Write(_DROP, {"key": row[0]}, guarded=True) for row in rows]
        await database.commit(drops + additions(row[1:] for row in rows))
    return len(rows) == BATCH


def additions(rows: Iterable[Row]) -> list[Write]:
    """What adds these charges to the totals, in one order on every node so that none deadlocks."""
    alike: dict[Row, list[Row]] = {}
    by_day: dict[Row, list[Row]] = {}
    by_principal: dict[Row, list[Row]] = {}
    for row in rows:
        alike.setdefault(row[:4], []).append(row[4:])
    for (day, principal, agent, model), parts in alike.items():
        amounts, gateway = _sums(parts), principal.rpartition("/")[0]
        for scope in [("all", ""), ("own", principal), *([("users", gateway)] if gateway else [])]:
            by_day.setdefault((*scope, day, agent, model), []).append(amounts)
        for span in SPANS:
            by_principal.setdefault((span, day - day % span, principal), []).append(amounts)
    return [
        Write(_ADD_TO[table], dict(zip(table.c.keys(), (*key, *_sums(parts)), strict=True)))
        for table, groups in ((usage_by_day, by_day), (usage_by_principal, by_principal))
        for key, parts in sorted(groups.items())
    ]


def _sums(rows: Sequence[Row]) -> Row:
    """Of each column. None where no row has an amount."""
    known = ([amount for amount in column if amount is not None] for column in zip(*rows, strict=True))
    return tuple(sum(amounts) if amounts else None for amounts in known)


# Reading


def _part(table: Table, key: str, *conditions: ColumnElement[bool]) -> _Rows:
    return select(table.c[key].label("name"), *table.c[_AMOUNTS]).where(*conditions)


def _in_period(table: Table) -> ColumnElement[bool]:
    return (table.c.day >= bindparam("first")) & (table.c.day < bindparam("end"))


def _recent(key: str, *conditions: ColumnElement[bool]) -> _Rows:
    return _part(charges, key, charges.c.id > 0, _in_period(charges), *conditions)  # the id leads to an index


def _rolled_up(key: str, scope: str) -> _Rows:
    days = usage_by_day
    return _part(days, key, days.c.scope == scope, days.c.principal == bindparam("who"), _in_period(days))


def _summed(*parts: _Rows) -> _Rows:
    rows = union_all(*parts).subquery()
    sums = (cast(func.sum(amount), amount.type) for amount in rows.c[_AMOUNTS])
    page = select(rows.c.name, *sums).where(rows.c.name > bindparam("cursor"))
    return page.group_by(rows.c.name).order_by(rows.c.name).limit(_LIMIT)


@cache
def _totals(key: str, scope: Literal["all", "own", "gateway"]) -> ClauseElement:
    who = charges.c.principal
    if scope == "all":
        return _summed(_rolled_up(key, "all"), _recent(key))
    parts = [_rolled_up(key, "own"), _recent(key, who == bindparam("who"))]
    if scope == "gateway":  # "0" follows "/"
        parts += [_rolled_up(key, "users"), _recent(key, who > bindparam("slash"), who < bindparam("zero"))]
    return _summed(*parts)


@cache
def _by_principal(runs: int) -> ClauseElement:
    """The first names of the whole period are among the first names of each run, so a page reads no more than those."""
    table, parts = usage_by_principal, []
    for run in range(runs):
        within = table.c.span == bindparam(f"span{run}"), table.c.day == bindparam(f"day{run}")
        part = _part(table, "principal", *within, table.c.principal > bindparam("cursor"))
        parts.append(select(part.order_by(table.c.principal).limit(_LIMIT).subquery()))
    return _summed(*parts, _recent("principal"))


_everyone = usage_by_day.c.scope == "all", usage_by_day.c.principal == ""
_EXTENT = union_all(
    *(select(edge(usage_by_day.c.day)).where(*_everyone) for edge in (func.min, func.max)),
    *(select(edge(charges.c.day)).where(charges.c.id > 0) for edge in (func.min, func.max)),
)


async def _runs(database: Database, first: int, end: int) -> list[tuple[int, int]]:
    """The span and first day of the fewest runs that hold all that was spent in the period, and nothing else."""
    days = [day for (day,) in await database.fetch(_EXTENT) if day is not None] or [today()]
    longest, runs = SPANS[0], []
    day, end = max(first, min(days) // longest * longest), min(end, (max(days) // longest + 1) * longest)
    while day < end:
        span = next(span for span in SPANS if day % span == 0 and day + span <= end)
        runs.append((span, day))
        day += span
    return runs


async def totals(
    database: Database, group_by: Grouping, principal: str | None, days: range, after: str, limit: int
) -> list[Total]:
    """One principal's, or with None everyone's, in the order of their keys from the one `after`."""
    cursor = after if group_by != "day" else date.fromisoformat(after).toordinal() if after else 0
    values = {"first": days.start, "end": days.stop, "who": principal or "", "cursor": cursor, "limit": limit}
    if group_by == "principal" and principal is None:
        runs = await _runs(database, days.start, days.stop)
        for run, (span, day) in enumerate(runs):
            values |= {f"span{run}": span, f"day{run}": day}
        statement = _by_principal(len(runs))
    else:
        statement = _totals(group_by, "all" if principal is None else "own")
    return [_total(row) for row in await database.fetch(statement, **values)]


async def spent(database: Database, principal: str, days: range, *, with_end_users: bool) -> Usage:
    statement = _totals("day", "gateway" if with_end_users else "own")
    names = {"who": principal, "slash": f"{principal}/", "zero": f"{principal}0"}
    rows = await database.fetch(statement, **names, first=days.start, end=days.stop, cursor=0, limit=len(days))
    return sum((_total(row).usage for row in rows), Usage())


def _total(row: Row) -> Total:
    key, *counts, unpriced, cost, estimated_tokens, estimated_cost = row
    usage = Usage(
        **dict(zip(_OWN_COUNTS, counts, strict=True)),
        cost_usd=None if cost is None else round(cost, 9),
        estimated_tokens=estimated_tokens or 0,
        estimated_cost_usd=estimated_cost or 0,
    )
    return Total(key if isinstance(key, str) else date.fromordinal(key).isoformat(), usage, unpriced)
