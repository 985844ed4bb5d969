"""The limits on any call's arguments. Measuring stops at the limit, so a refusal is quick."""

from typing import Any

from axlr.core.values import MAX_DEPTH, Json

MAX_VALUES = 50_000
MAX_CHARACTERS = 4 * 1024 * 1024

# Up to here, rules take about a millisecond.
_FEW_VALUES = 100
_FEW_CHARACTERS = 2048


def size_fault(arguments: Json, max_values: int = MAX_VALUES, max_characters: int = MAX_CHARACTERS) -> str | None:
    containers: list[Any] = [arguments]
    values = characters = 0
    for _ in range(MAX_DEPTH):
        if (values := values + sum(map(len, containers))) > max_values:
            return f"the arguments hold more than {max_values} values"
        level, containers = containers, []
        for container in level:
            for item in (*container, *container.values()) if type(container) is dict else container:
                if type(item) is str:
                    characters += len(item)
                elif type(item) in (dict, list):
                    containers.append(item)
        if characters > max_characters:
            return f"the arguments hold more than {max_characters} characters"
        if not containers:
            return None
    return f"the arguments nest deeper than {MAX_DEPTH} levels"


def is_large(arguments: Json) -> bool:
    """Too large to work through on the event loop."""
    return size_fault(arguments, _FEW_VALUES, _FEW_CHARACTERS) is not None
