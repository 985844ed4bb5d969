"""The verdict of `tools.permissions` on a call.

A reject that matches wins. Otherwise an allow that matches lets the call run, and everything else waits for an
approver. Doubt never favours the call: a value that cannot be read matches no allow, and if a reject needed it, no
allow counts.

A call may have parts, as a shell line has commands. Rejects see each part, and a call is also allowed if each part is.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from axlr.config import ConfigError
from axlr.core.outcome import Identity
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

    def rejects(self, fields: Fields | None) -> Iterator[Match]:
        """One answer for each piece of text in the field, however deep it lies."""
        if fields is None:
            yield None
            return
        values = [value for name, value in fields.items() if self.field in (None, name)]
        while values:
            value = values.pop()
            if isinstance(value, dict):
                values += [*value, *value.values()]
            elif isinstance(value, list | tuple):
                values += value
            else:
                yield self._matches(value)

    def allows(self, fields: Fields | None) -> bool:
        """A list is allowed if it has items and each of them is."""
        if fields is None or self.field is None or self.field not in fields:
            return False
        value = fields[self.field]
        items = value if isinstance(value, list | tuple) else [value]
        return bool(items) and all(self._matches(item) for item in items)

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
    def test(key: str, clause: FieldClause) -> Test:
        if clause.regex is None:
            return _literal_test(clause.literal or "", whole=whole)
        try:
            return _regex_test(clause.regex, whole=whole)
        except ValueError as error:
            faults.append(f"{key}.regex: not an RE2 pattern: {error}")
            return lambda _: not whole

    keyed = keyed_clauses(entries, key)
    return [_All([_Clause(clause.field, test(key, clause)) for key, clause in clauses]) for clauses in keyed]


def _literal_test(literal: str, *, whole: bool) -> Test:
    wanted = literal.encode()
    return wanted.__eq__ if whole else lambda text: wanted in text


def _regex_test(regex: str, *, whole: bool) -> Test:
    import re2

    options = re2.Options()
    options.log_errors = False
    # A line break must neither hide text from a reject nor carry a second line past an allow.
    options.dot_nl = not whole
    try:
        pattern = re2.compile(regex.encode(), options)  # type: ignore[no-untyped-call]
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    test: Test = pattern.fullmatch if whole else pattern.search
    return test
