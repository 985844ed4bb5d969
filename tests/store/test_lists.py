"""`IN` with a list that is bound when the statement runs."""

import pytest
from sqlalchemy import bindparam, delete, select

from axlr.core.record import Profile
from axlr.store import profiles, tables
from axlr.store.database import MAX_LIST_ITEMS, Write

NAME, VERSION = tables.profiles.c.principal, tables.profiles.c.version
NAMES = ["a", "b", "it's 100%"]


async def test_a_bound_list_of_any_length_selects_excludes_and_deletes(database):
    async def names(condition, **parameters):
        return [name for (name,) in await database.fetch(select(NAME).where(condition).order_by(NAME), **parameters)]

    await database.commit([profiles.save(name, Profile(), 0) for name in NAMES])
    inside, outside = NAME.in_(bindparam("names")), NAME.not_in(bindparam("names"))
    longest = [*map(str, range(MAX_LIST_ITEMS - 1)), "b"]
    for given in ([], ["b"], {"a", "z"}, tuple(NAMES), longest):
        assert await names(inside, names=given) == [name for name in NAMES if name in given]
        assert await names(outside, names=given) == [name for name in NAMES if name not in given]
    mixed = inside & VERSION.in_(bindparam("versions")) & NAME.in_(["a", "b"]) & (bindparam("but") != NAME)
    assert await names(mixed, names=NAMES, versions=[1, 5, 7], but="a") == ["b"]
    with pytest.raises(ValueError, match="at most 8192"):
        await names(inside, names=[*longest, "a"])

    await database.commit([Write(delete(tables.profiles).where(inside), {"names": NAMES[1:]}, guarded=True)])
    assert await names(VERSION > 0) == ["a"]
