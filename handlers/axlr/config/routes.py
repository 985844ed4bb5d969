"""The way that a path takes through the file system. Whoever can replace any step of it decides where it leads."""

import os
from collections.abc import Iterable

from axlr.system import paths

_MAX_LINKS = 40


def route(path: str) -> list[str]:
    """Every folder, link and file that opening the absolute `path` passes, by its real name. Its end comes last."""
    here, names = paths.split(path)
    steps, here, ahead, links = [], here or os.sep, names[::-1], 0
    while ahead:
        step = paths.child(here, ahead.pop())
        steps.append(step)
        if links < _MAX_LINKS and paths.is_link(step):
            start, names = paths.split(os.readlink(step))
            ahead += names[::-1]
            here, links = start or here, links + 1
        else:
            here = step
    return [*dict.fromkeys(step for step in steps if step != here), here]


def within(path: str, folders: Iterable[str]) -> str | None:
    """The first of `folders` that is `path` or holds it. All must be real names."""
    inner = os.path.normcase(path) + os.sep
    return next((each for each in folders if inner.startswith(os.path.normcase(each).rstrip(os.sep) + os.sep)), None)


def overlap(one: str, other: str) -> bool:
    """Both must be real names."""
    return bool(within(one, [other]) or within(other, [one]))
