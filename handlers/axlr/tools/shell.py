"""The commands of a `sh -c` or `bash -c` line, for the rules to judge one by one.

tree-sitter finds commands wherever they stand, which is what rejects need. But its grammar is for editors, and splits
some words and lines as no shell does. So a line is plain, and can be allowed by its commands, only if it is also made
wholly of the few tokens below, which dash and bash read alike, and both readings give the same commands.
"""

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from axlr.system.programs import SHELL

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_LINE_BYTES = 16 * 1024
MAX_PIPES = 512
MAX_NESTING = 3
# The grammar takes quadratic time on some faulty lines, where it can be stopped, and on pipelines, where it cannot.
_MAX_PARSE_CPU_SECONDS = 0.1

Words = tuple[str, ...]

_SHELLS = frozenset(folder + name for folder in ("", "/bin/", "/usr/bin/") for name in ("sh", "bash", "dash"))

# The keywords and builtins of both shells, but for those that only print or test. Each can run other text, or change
# what a later word means. So can bash's printf, which assigns with -v and %n.
_SHELL_WORDS = re.compile(
    r"\.|alias|bg|bind|break|builtin|caller|case|cd|chdir|command|compgen|complete|compopt|continue|coproc|declare|dirs"
    r"|disown|do|done|elif|else|enable|esac|eval|exec|exit|export|fc|fg|fi|for|function|getopts|hash|help|history|if|in"
    r"|jobs|kill|let|local|logout|mapfile|popd|printf|pushd|read|readarray|readonly|return|select|set|shift|shopt"
    r"|source|suspend|then|time|times|trap|type|typeset|ulimit|umask|unalias|unset|until|wait|while"
)
_PROGRAM = re.compile(r"[\w./][\w./+@ -]*")
_BARE_WORDS = re.compile(r"[A-Za-z][\w-]*( +[\w./\\:=+-]+)* *", re.ASCII)
_CMD_WORDS = ("call", "cmd", "for", "if", "start")
"""Each runs other text."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")

_TOKEN = re.compile(
    r"""
      [ \t]+ (?:\\\n)* | \#[^\n]*
    | (?P<operator> && | \|\| | [|;\n] )
    | (?: [12]?>&[12] | (?: [12]?>>? | < ) [ ]*/dev/null ) (?= [ \t\n;|&] | \Z )
    | (?P<word> (?:
          [\w./:=@%+,^!\#-]
        | (?<= [\w^] ) ~                              # after = or : bash would expand it
        | \{ [\w-]* \}                                # with no comma or dots, braces are text
        | \\ [^\n]
        | ' [^']* '
        | " (?: [^"\\$`] | \\ [^\n] )*+ \$? "
      )++ ) (?= [ \t\n;|&] | \Z )
    """,
    re.VERBOSE,
)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*+)["]""", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\])')


class Line(NamedTuple):
    commands: Sequence[Words]
    plain: bool = False
    """It runs these commands with these very words, or some of them, and does nothing else."""
    folder: str | None = None
    """A plain line may begin with `cd FOLDER &&`."""
    only_in_folder: bool = False
    """If that `cd` fails, nothing runs."""


class UnreadableLineError(Exception):
    """It is past one of the limits above, or in a language that cannot be read."""


def read_line(argv: Sequence[str], depth: int = 0) -> Line | None:
    """None unless `argv` gives a shell a line."""
    name = PurePath(argv[0]).name.lower().removesuffix(".exe")
    if name == "cmd" == SHELL[0]:
        return _read_for_cmd(argv)
    if name not in _SHELLS:
        return None
    option = next((index for index, word in enumerate(argv) if re.fullmatch(r"-[a-zA-Z]*+", word) and "c" in word), 0)
    text = next((word for word in argv[option + 1 :] if not word.startswith(("-", "+"))), None)
    if not option or text is None:
        return None
    if depth == MAX_NESTING or len(text.encode()) > MAX_LINE_BYTES or text.count("|") > MAX_PIPES:
        raise UnreadableLineError
    line = _read(text)
    inner = [words for outer in line.commands if (found := read_line(outer, depth + 1)) for words in found.commands]
    # Other options read a profile or change the language, and a shell at another path may be any program.
    if inner or argv[0] not in _SHELLS or list(argv[1:]) != ["-c", text]:
        return Line([*line.commands, *inner])
    return line


def _read_for_cmd(argv: Sequence[str]) -> Line:
    """cmd.exe has no grammar to go by, so only one command of bare words can be read."""
    if tuple(argv[:-1]) != SHELL or not _BARE_WORDS.fullmatch(argv[-1]):
        raise UnreadableLineError
    words = tuple(argv[-1].split())
    if words[0].lower() in _CMD_WORDS:
        raise UnreadableLineError
    return Line([words], plain=True)


@lru_cache(maxsize=64)  # A call is judged at the gate, and again when it starts.
def _read(text: str) -> Line:
    parsed, well_formed = _parse(text)
    commands, operators = _split(text)
    if not commands or commands != parsed or not well_formed:
        if "\\\n" in text:  # The grammar ends a word at a line continuation, and a shell does not.
            parsed += _parse(text.replace("\\\n", ""))[0]
        return Line(list(dict.fromkeys([*parsed, *commands])))
    match commands[0], operators:
        case ("cd", folder), ["&&", *_] if folder and not folder.startswith("-") and ".." not in folder.split("/"):
            return Line(commands, all(map(_is_plain, commands[1:])), folder, {*operators} <= {"&&", "|"})
    return Line(commands, all(map(_is_plain, commands)))


def _is_plain(words: Words) -> bool:
    if words[0] == "test" and "-v" in words:  # bash evaluates the subscript in `test -v 'a[$(program)]'`.
        return False
    return bool(_PROGRAM.fullmatch(words[0])) and not _SHELL_WORDS.fullmatch(words[0])


def _split(text: str) -> tuple[list[Words], list[str]]:
    """The commands, and the operator after each. There are none unless the whole text is made of plain tokens."""
    commands: list[Words] = []
    operators: list[str] = []
    words: list[str] = []
    position, redirected = 0, False
    if _CONTROL.search(text):
        return [], []
    text += "\n"
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            return [], []
        position = token.end()
        if token["word"]:
            words.append(_unquoted(token["word"]))
        elif not token["operator"]:
            redirected |= token[0][0] in "12<>"
        elif words:
            commands.append(tuple(words))
            operators.append(token["operator"])
            words, redirected = [], False
        elif redirected or token["operator"] != "\n":
            return [], []
    return ([], []) if words or redirected else (commands, operators[:-1])


def _unquoted(word: str) -> str:
    return _QUOTED.sub(lambda part: part[1] or part[2] or _ESCAPED_IN_QUOTES.sub(r"\1", part[3] or ""), word)


def _parse(text: str) -> tuple[list[Words], bool]:
    """The commands wherever they stand, and whether the grammar takes the whole text."""
    source = text.encode()
    tree = _tree(source)

    def words_of(nodes: Sequence["Node"]) -> Words:
        return tuple(_unquoted(source[node.start_byte : node.end_byte].decode(errors="replace")) for node in nodes)

    commands: list[Words] = []
    nodes = [tree]
    while nodes:
        node = nodes.pop()
        nodes += reversed(node.named_children)
        if node.type == "command":
            commands.append(words_of([*node.children_by_field_name("name"), *node.children_by_field_name("argument")]))
        elif node.type in ("declaration_command", "unset_command"):
            commands.append(words_of(node.children))
        elif node.type == "file_redirect" and commands:  # The grammar takes the `b` of `a >file b` for a second file.
            commands[-1] += words_of(node.children_by_field_name("destination")[1:])
    return [words for words in commands if words], not tree.has_error


def _tree(source: bytes) -> "Node":
    import tree_sitter
    import tree_sitter_bash

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    deadline = time.thread_time() + _MAX_PARSE_CPU_SECONDS
    try:
        return parser.parse(
            lambda offset, _: source[offset:], progress_callback=lambda *_: time.thread_time() > deadline
        ).root_node
    except ValueError:
        raise UnreadableLineError from None
