"""The verdict of `tools.permissions` on a call.

A reject that matches wins. Otherwise an allow that matches lets the call run, and everything else waits for an
approver. Doubt never favours the call: a value that cannot be read matches no allow, and if a reject needed it, no
allow counts.

A call may have parts, as a shell line has commands. Rejects see each part, and a call is also allowed if each part is.

Where the file system ignores letter case, so does a clause on a name that a local tool will look up there.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

import msgspec

from axlr.config import ConfigError
from axlr.core.outcome import Identity
from axlr.tools.letter_case import ignored_along
from axlr_contract.config import Clause, InnerClause, Permission

log = logging.getLogger(__name__)

Verdict = Literal["allow", "ask", "reject"]
Fields = Mapping[str, object]
# True, False, or None where it cannot be told.
Match = bool | None
FieldClause = Clause | InnerClause
Test = Callable[[bytes], object]

UNKNOWN = object()
"""Stands for a field whose value could not be worked out."""

# The same command does something else in another folder, as `git status` does in a repository that was only checked
# out, with other input, or when left running. So a clause allows another value only if it names the field.
_USUAL: Mapping[str, Fields] = {"local_exec": {"cwd": ".", "stdin": "", "network": [], "background": False}}
_BEYOND_ALLOW_ALL = "network"
_PLACES = ("path", "cwd")
_NAMES = (*_PLACES, "program")
_WORDS = (*_NAMES, "command", "args")
"""These may hold names of files, but also options, in which case counts. So only rejects ignore it."""
_ON_FILES = frozenset(f"local_{name}" for name in ("read", "write", "edit", "search", "find", "exec"))


class Parts(NamedTuple):
    seen: Sequence[Fields | None]
    """For rejects. None is a part that cannot be read."""
    complete: Sequence[Fields] = ()
    """If there are any, the call does nothing but these."""


_NO_PARTS = Parts(())


class Compound(dict[str, object]):
    """The fields of a call that may have parts, which are worked out only if a clause needs them."""

    def __init__(self, fields: Fields, parts: Callable[[], Parts]) -> None:
        super().__init__(fields)
        self.parts = parts


def names_of(tool_name: str, identity: Identity) -> set[str]:
    """Every name by which the configuration can mean a tool. An MCP tool's own name may be an alias."""
    if identity.kind == "client":
        return {f"client__{tool_name}", "client__*"}
    server = identity.plugin_id
    if server is None:
        return {tool_name}
    if "__" in f"{server}_":  # Spelled out, its name could be that of another server's tool.
        return {tool_name, f"mcp__{server}__*"}
    return {tool_name, f"mcp__{server}__*", f"mcp__{server}__{identity.tool_name}"}


@dataclass(frozen=True, slots=True)
class _Clause:
    field: str | None
    """None stands for all fields."""
    test: Test
    in_any_case: Callable[[], Test]
    root: str | None = None
    """Of the workspace, if the tool works on its files."""

    def rejects(self, fields: Fields | None) -> Iterator[Match]:
        """One answer for each piece of text in the field, however deep it lies."""
        if fields is None:
            yield None
            return
        values = [(name, value) for name, value in fields.items() if self.field in (None, name)]
        while values:
            name, value = values.pop()
            if isinstance(value, dict):
                values += ((name, inner) for inner in (*value, *value.values()))
            elif isinstance(value, list | tuple):
                values += ((name, inner) for inner in value)
            elif (match := self._matches(value)) is False and name in _WORDS:
                yield any(ignored is not False for ignored in self._if_case_is_ignored(name, value))
            else:
                yield match

    def allows(self, fields: Fields | None) -> bool:
        """A list is allowed if it has items and each of them is."""
        if fields is None or self.field is None or self.field not in fields:
            return False
        value = fields[self.field]
        items = value if isinstance(value, list | tuple) else [value]
        if items and all(self._matches(item) for item in items):
            return True
        return self.field in _NAMES and set(self._if_case_is_ignored(self.field, value)) == {True}

    def _if_case_is_ignored(self, field: str, value: object) -> Iterator[bool | None]:
        """Nothing, unless it would match then. Only that is worth asking the folders whether they do."""
        if self.root and isinstance(value, str) and self.in_any_case()(value.encode(errors="replace")):
            yield from ignored_along(self.root, value if field in _PLACES else ".")

    def _matches(self, value: object) -> Match:
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # To JSON Schema, and so to the tool, 1.0 is 1.
        if isinstance(value, int | float | None):
            return bool(self.test(msgspec.json.encode(value)))
        if not isinstance(value, str):
            return None
        try:
            return bool(self.test(value.encode()))
        except UnicodeEncodeError:
            return None


@dataclass(frozen=True, slots=True)
class _All:
    """One entry of `allow` or `reject`: a clause, or several that must all match."""

    clauses: Sequence[_Clause]

    def rejects(self, fields: Fields | None) -> Match:
        answers = [{*clause.rejects(fields)} - {False} for clause in self.clauses]
        if not all(answers):
            return False
        return True if all(True in each for each in answers) else None

    def allows(self, fields: Fields | None, unusual: set[str]) -> bool:
        named = {clause.field for clause in self.clauses}
        return unusual <= named and all(clause.allows(fields) for clause in self.clauses)


@dataclass(frozen=True, slots=True)
class _Rule:
    allow_all: bool
    reject_all: bool
    allow: Sequence[_All]
    reject: Sequence[_All]

    def within(self, root: str) -> "_Rule":
        def bound(entries: Sequence[_All]) -> list[_All]:
            return [_All([replace(clause, root=root) for clause in entry.clauses]) for entry in entries]

        return replace(self, allow=bound(self.allow), reject=bound(self.reject))


class Rules:
    def __init__(self, permissions: Mapping[str, Permission], faults: list[str] | None = None) -> None:
        """A pattern that RE2 refuses raises ConfigError, unless the caller is collecting `faults` to raise them."""
        found = [] if faults is None else faults
        self._rules = {
            name: _Rule(
                permission.allow is True,
                permission.reject is True,
                _compile(permission.allow, f"tools.permissions.{name}.allow", found, whole=True),
                _compile(permission.reject, f"tools.permissions.{name}.reject", found, whole=False),
            )
            for name, permission in permissions.items()
        }
        if found and faults is None:
            raise ConfigError(found)
        self._on_files = [
            name for name, rule in self._rules.items() if name in _ON_FILES and (rule.allow or rule.reject)
        ]
        self._last_within: tuple[str, Rules] | None = None

    @property
    def match_files(self) -> bool:
        return bool(self._on_files)

    def within(self, root: str) -> "Rules":
        """The same for the workspace at `root`, whose file system decides whether letter case counts."""
        if not (last := self._last_within) or last[0] != root:
            last = root, copy(self)
            last[1]._last_within = None
            last[1]._rules = self._rules | {name: self._rules[name].within(root) for name in self._on_files}
            self._last_within = last
        return last[1]

    def judge(self, tool_name: str, fields: Fields) -> Verdict:
        """For a built-in tool that has worked out its own fields."""
        return self.judge_lazily([tool_name], lambda: fields, fields)

    def judge_lazily(self, names: Collection[str], read_fields: Callable[[], Fields], arguments: Fields) -> Verdict:
        """The rules under all of a tool's names count together. Fields are worked out only if a clause needs them."""
        rules = [self._rules[name] for name in names if name in self._rules]
        if not rules:
            return "ask"
        fields: Fields | None = None
        parts = _NO_PARTS
        if any(rule.allow or rule.reject for rule in rules):
            try:
                fields = read_fields()
                parts = fields.parts() if isinstance(fields, Compound) else parts
            except Exception as error:
                fields = None
                log.warning("rules cannot read a call", extra={"tool": min(names), "error": type(error).__name__})
        usual = [each for name in names for each in _USUAL.get(name, {}).items()]

        def unusual(given: Fields | None) -> set[str]:
            return {name for name, value in usual if (given or arguments).get(name, value) != value}

        return _verdict(rules, fields, parts, unusual)

    def allows_all(self, tool_name: str) -> bool:
        """Rejects aside."""
        return tool_name in self._rules and self._rules[tool_name].allow_all

    def allows_some(self, tool_name: str) -> bool:
        rule = self._rules.get(tool_name)
        return bool(rule and not rule.reject_all and (rule.allow_all or rule.allow))

    def admits(self, tool_name: str, fields: Fields, *, by_policy: bool) -> bool:
        """Whether a call that has passed the gate may act on these fields, which are what it found on starting."""
        verdict = self.judge(tool_name, fields)
        return verdict == "allow" if by_policy else verdict != "reject"


def _verdict(
    rules: Sequence[_Rule], fields: Fields | None, parts: Parts, unusual: Callable[[Fields | None], set[str]]
) -> Verdict:
    if any(rule.reject_all for rule in rules):
        return "reject"
    answers = {entry.rejects(each) for rule in rules for entry in rule.reject for each in (fields, *parts.seen)}
    if True in answers:
        return "reject"
    if None in answers:
        return "ask"
    if any(rule.allow_all for rule in rules) and _BEYOND_ALLOW_ALL not in unusual(fields):
        return "allow"

    def allowed(each: Fields | None) -> bool:
        to_name = unusual(each)
        return any(entry.allows(each, to_name) for rule in rules for entry in rule.allow)

    return "allow" if allowed(fields) or (parts.complete and all(map(allowed, parts.complete))) else "ask"


def keyed_clauses(entries: bool | Sequence[Clause] | None, key: str) -> Iterator[Sequence[tuple[str, FieldClause]]]:
    """For each entry of an `allow` or a `reject`, the clauses that test a field, with their keys in the file."""
    for index, entry in enumerate(entries if isinstance(entries, Sequence) else ()):
        inner = [(f"{key}[{index}].all[{place}]", clause) for place, clause in enumerate(entry.all or ())]
        yield inner or [(f"{key}[{index}]", entry)]


def _compile(entries: bool | Sequence[Clause] | None, key: str, faults: list[str], *, whole: bool) -> list[_All]:
    def compiled(key: str, clause: FieldClause) -> _Clause:
        if clause.regex is None:
            test = partial(_literal_test, clause.literal or "", whole=whole)
        else:
            test = partial(_regex_test, clause.regex, whole=whole)
        try:
            return _Clause(clause.field, test(), cache(partial(test, any_case=True)))
        except ValueError as error:
            faults.append(f"{key}.regex: not an RE2 pattern: {error}")
            return _Clause(clause.field, lambda _: not whole, lambda: lambda _: not whole)

    return [_All([compiled(*keyed) for keyed in clauses]) for clauses in keyed_clauses(entries, key)]


def _literal_test(literal: str, *, whole: bool, any_case: bool = False) -> Test:
    if any_case:
        fold = str.lower if whole else str.casefold  # Some file systems take ß for ss, and others do not.
        exact = _literal_test(fold(literal), whole=whole)
        return lambda text: exact(fold(text.decode()).encode())
    wanted = literal.encode()
    return wanted.__eq__ if whole else lambda text: wanted in text


def _regex_test(regex: str, *, whole: bool, any_case: bool = False) -> Test:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not any_case
    # A line break must neither hide text from a reject nor carry a second line past an allow.
    options.dot_nl = not whole
    try:
        pattern = re2.compile(regex.encode(), options)  # type: ignore[no-untyped-call]
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    test: Test = pattern.fullmatch if whole else pattern.search
    return test
