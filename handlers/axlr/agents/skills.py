"""Skills in the Agent Skills format: folders with a `SKILL.md`, and the tool through which a model reads them.

Of the front matter only `name` and `description` count. In particular `allowed-tools` grants nothing.
"""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from axlr.config import Config
from axlr.config.faults import Faults, quote
from axlr.config.files import read_text
from axlr.config.formats import parse_yaml
from axlr.core.outcome import Identity, Outcome, completed, failed
from axlr.system.paths import long_name
from axlr.tools.schemas import object_schema
from axlr.tools.types import Invocation, Tool
from axlr.tools.workspace import MAX_PATH_CHARACTERS, ToolError, Workspace, failure

SKILL_TOOL = "skill_read"
MAX_SKILLS = 256
MAX_FILE_BYTES = 256 * 1024
MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
LISTED_FILES = 100

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# Not valid YAML, but common in skills that were written for other programs: `description: Use when: ...`.
_PLAIN_WITH_COLON = re.compile(r"^description:[ \t]+(?=[^\"'>|].*:[ \t])", re.MULTILINE)
_SCHEMA = object_schema(
    {"name": {"type": "string", "minLength": 1, "maxLength": MAX_NAME_CHARACTERS}},
    {"path": {"type": "string", "maxLength": MAX_PATH_CHARACTERS}},
)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    folder: str


def load_skills(config: Config, key: str, places: Sequence[str], faults: list[str]) -> dict[str, Skill]:
    """By name. Each of `places` is a skill, or a folder of skills."""
    skills: dict[str, Skill] = {}
    for index, place in enumerate(places):
        try:
            files = _skill_files(Path(place))
        except OSError as error:
            faults.append(f"{key}[{index}]: {quote(str(error.filename))} cannot be read: {error.strerror}")
            continue
        if not files:
            faults.append(f"{key}[{index}]: {quote(place)} holds no SKILL.md, and no folder with one")
        for file in files:
            try:
                _require_safe_place(config, file)
                skill = _parse(file)
                if skill.name in skills:
                    raise ValueError(f"has the same name as the skill in {quote(skills[skill.name].folder)}")
                skills[skill.name] = skill
            except ValueError as error:
                faults.append(f"{key}[{index}]: {quote(str(file))} {error}")
    if len(skills) > MAX_SKILLS:
        faults.append(f"{key}: holds {len(skills)} skills, and an agent may have {MAX_SKILLS}")
    return skills


def _skill_files(place: Path) -> list[Path]:
    def own(folder: Path) -> list[Path]:
        return sorted(path for path in folder.iterdir() if path.name.lower() == "skill.md")[:1]

    folders = (path for path in sorted(place.iterdir()) if not path.name.startswith(".") and path.is_dir())
    return own(place) or [file for folder in folders for file in own(folder)]


def _require_safe_place(config: Config, file: Path) -> None:
    """A folder of skills may hold links, which the check of the configuration's own paths does not see."""
    if where := config.reach.over(file):
        raise ValueError(f"must not lie inside {where}, where tools can reach it")
    if where := config.reach.below(file.parent):
        raise ValueError(f"is in a folder that must not hold {where}")
    folder = os.path.realpath(file.parent)
    for secret in (Path(os.path.realpath(path)) for path in config.private_paths):
        if secret.is_relative_to(folder):
            raise ValueError(f"is beside {quote(str(secret))}, which a model could then read")


def _parse(file: Path) -> Skill:
    parts = _FRONT_MATTER.fullmatch(read_text(file, MAX_FILE_BYTES))
    if parts is None:
        raise ValueError("must begin with front matter between two lines of ---")
    try:
        header = parse_yaml("\n" + parts[1], Faults())  # so that lines count from the top of the file
    except (ValueError, RecursionError) as error:
        try:
            header = parse_yaml(_PLAIN_WITH_COLON.sub("description: >-\n ", parts[1]), Faults())
        except (ValueError, RecursionError):
            raise ValueError(f"has faulty front matter: {error}") from None
    name, description = (header.get(key) if isinstance(header, dict) else None for key in ("name", "description"))
    if not isinstance(name, str) or not _is_name(name):
        raise ValueError(f"needs a name of up to {MAX_NAME_CHARACTERS} lower-case letters, digits and single hyphens")
    if name != file.parent.name:
        raise ValueError(f"has the name {quote(name)}, which must be that of its folder")
    if not isinstance(description, str) or not 0 < len(description.strip()) <= MAX_DESCRIPTION_CHARACTERS:
        raise ValueError(f"needs a description of 1 to {MAX_DESCRIPTION_CHARACTERS} characters")
    return Skill(name, " ".join(description.split()), parts[2].strip(), os.path.realpath(file.parent))


def _is_name(name: str) -> bool:
    return len(name) <= MAX_NAME_CHARACTERS and name == name.lower() and all(map(str.isalnum, name.split("-")))


def skill_tool(by_agent: Mapping[str, Mapping[str, Skill]]) -> Tool:
    async def run(invocation: Invocation) -> Outcome:
        skills, name = by_agent[invocation.agent], invocation.arguments["name"]
        if name not in skills:
            return failed("not_found", f"name: there is no skill {quote(name)} (there are {', '.join(skills)})")
        return await asyncio.to_thread(_read, skills[name], invocation.arguments.get("path", ""))

    return Tool(SKILL_TOOL, Identity("local", SKILL_TOOL), "", _SCHEMA, run, read_only=True)


def _read(skill: Skill, path: str) -> Outcome:
    """No tool can change a skill's folder, so a path that was resolved stays so."""
    try:
        name = Workspace(skill.folder).resolve(path or ".")
        if name.lower() in (".", "skill.md"):
            return completed({"result": _instructions(skill)})
        spelled = long_name(os.path.normpath(Path(skill.folder, path)))
        if any(part.startswith(".") for part in Path(spelled.removeprefix(long_name(skill.folder))).parts):
            raise ToolError("not_found", "a hidden file is no part of the skill")
        return completed({"result": read_text(Path(skill.folder, name), MAX_FILE_BYTES)})
    except ToolError as error:
        return failed(error.code, f"{path}: {error}".replace("the workspace", "the skill"))
    except OSError as error:
        return failure(error, path)
    except ValueError as error:
        return failed("tool_error", f"{path} {error}")


def _instructions(skill: Skill) -> str:
    files = ", ".join(map(quote, islice(_other_files(skill.folder), LISTED_FILES)))
    return skill.body + (f"\n\n[The skill's folder, {skill.folder}, also holds {files}]" if files else "")


def _other_files(root: str) -> Iterator[str]:
    for folder, inner, files in os.walk(root):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        for name in sorted(files):
            path = Path(folder, name).relative_to(root).as_posix()
            if not name.startswith(".") and path.lower() != "skill.md" and path.isprintable():
                yield path
