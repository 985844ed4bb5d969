"""What a model is told about each tool: a packaged template, or the operator's."""

from collections.abc import Mapping
from pathlib import Path

from axlr.core.templates import Template, TemplateError

_PACKAGED = Path(__file__).parent / "prompts"


def render_descriptions(
    prompt_files: Mapping[str, str], values: Mapping[str, object], faults: list[str]
) -> dict[str, str]:
    """By tool name. A tool that is missing here keeps the description that it came with."""
    files = {path.stem: path for path in _PACKAGED.glob("*.md")}
    files |= {name: Path(path) for name, path in prompt_files.items()}
    descriptions = {}
    for name, path in files.items():
        try:
            descriptions[name] = Template(path.read_text(encoding="utf-8"), values).render(**values)
        except (OSError, UnicodeDecodeError, TemplateError) as error:
            faults.append(f"tools.prompt_files.{name}: {error}")
    return descriptions
