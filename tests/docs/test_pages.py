"""What can be checked of every page without running it."""

import ast
import json
import re
import shlex
import subprocess

import click
import pytest

from axlr.cli.ctl import axlrctl
from axlr.cli.serve import axlr_serve
from tests.docs.pages import GIVEN, NOT_RUN, PRINTS, reason_not_run
from tests.docs.reader import LANGUAGES
from tests.support.examples import DOCS, FENCE, PAGES, blocks, read_page

SHOWN_ONLY = {"text", "json", "markdown", "mermaid"}
PROGRAMS = {"axlrctl": axlrctl, "axlr-serve": axlr_serve}
BLOCKS = [block for page in PAGES for block in blocks(page)]


def prose(page):
    return FENCE.sub("", read_page(page))


def test_every_block_is_run_or_listed_with_its_reason():
    left = [block for block in BLOCKS if block.language not in LANGUAGES | SHOWN_ONLY and not reason_not_run(block)]
    assert list(map(str, left)) == [], "make these run, or list them in NOT_RUN"
    assert [page for page in PAGES if re.search(r"^[ >]*(```|~~~)", prose(page), re.MULTILINE)] == []


def test_no_two_examples_create_the_same_file():
    """A reader follows several pages on one workspace, and the demo model never replaces a file."""
    names = [name for block in BLOCKS for name in re.findall(r'"write (\S+) ', block.text)]
    assert names
    assert sorted(names) == sorted(set(names))
    pages = {name: {block.page for block in BLOCKS if name in block.text} for name in names}
    assert {name: found for name, found in pages.items() if len(found) > 1} == {}


def test_each_row_of_the_tables_names_one_block_or_page():
    matches = {row: sum(row[1] in block.text for block in BLOCKS if block.page == row[0]) for row in NOT_RUN}
    assert {row: count for row, count in matches.items() if count != 1} == {}
    assert {*GIVEN, *PRINTS} <= set(PAGES)


def test_every_block_is_well_formed():
    for block in BLOCKS:
        if block.language == "python":
            ast.parse(block.text, str(block))
        elif block.language == "json":
            json.loads(block.text)
        elif block.language == "sh" and reason_not_run(block):
            assert subprocess.run(["sh", "-n"], input=block.text, text=True).returncode == 0, block


def unknown_words(line):
    """The commands and options in a line of shell that our programs do not have."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    command = None
    for word in words:
        if command is None or word[:1] in words.punctuation_chars:
            command = PROGRAMS.get(word.rpartition("/")[2])
        elif found := re.match(r"\[?(--[a-z-]+)", word):
            options = {name: each for each in command.params for name in (*each.opts, *each.secondary_opts)}
            if found[1] not in {*options, "--help"}:
                yield found[1]
            elif isinstance(command, click.Group) and found[1] in options and not options[found[1]].is_flag:
                next(words, None)
        elif isinstance(command, click.Group) and word.islower():
            try:
                command = command.resolve_command(click.Context(command), [word])[1]
            except click.UsageError:
                yield word


def test_a_wrong_command_or_option_is_noticed():
    assert list(unknown_words("x=$(axlrctl --profile a state bakup) && axlrctl run --yess hi")) == ["bakup", "--yess"]


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_options_that_it_names_exist(page):
    scripts = "".join(block.text for block in blocks(page) if block.language in {"sh", "powershell"})
    lines = [*scripts.replace("\\\n", "").splitlines(), *re.findall(r"`([^`]+)`", prose(page))]
    ours = [line for line in lines if re.search(r"\b(axlrctl|axlr-serve) ", line) and not line.startswith("docker ")]
    assert [(line, word) for line in ours for word in unknown_words(line)] == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield ((DOCS / page).parent / target if target else DOCS / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    dead = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert dead == []


def test_the_readme_links_to_every_page():
    assert set(DOCS.resolve().glob("*.md")) - {path for path, _ in links("../README.md")} == set()
