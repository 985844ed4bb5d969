"""The configuration of `--dev`, which belongs to the user but follows the keys in the environment.

A provider is added to the file the first time that its key is seen, and never again, so an entry that the user changed
or removed stays so. While a key is unset, its provider is left out in memory. `defaults.model` follows the keys for as
long as it holds the value that was last written here, and so does OpenAI's entry follow `OPENAI_BASE_URL`.
A file with no `agents` gets those of a new file, in memory.
"""

import io
import json
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from axlr.config.dev_home import DevHome
from axlr.config.faults import Faults, quote
from axlr.config.files import read_text, write_atomically
from axlr.config.formats import MAX_BYTES, parse_yaml, read_document
from axlr.config.loader import OPENROUTER, Config, build_config
from axlr.config.platform import HAS_SANDBOX

Document = dict[str, Any]


class Vendor(NamedTuple):
    variable: str
    default_model: str
    provider: dict[str, str]

    @property
    def reference(self) -> str:
        return f"{{env:{self.variable}}}"


# Current OpenAI models take tools only on Responses, and most compatible servers know only Chat Completions.
_OPENAI = {"id": "openai", "type": "openai-responses"}
_COMPATIBLE = {
    "id": "openai",
    "type": "openai-completions",
    "base_url": "{env:OPENAI_BASE_URL:-https://api.openai.com/v1}",
}
_OPENAI_VENDOR = Vendor("OPENAI_API_KEY", "gpt-6.1-terra", _OPENAI)
VENDORS = (
    Vendor("OPENROUTER_API_KEY", "openrouter/auto", OPENROUTER),
    _OPENAI_VENDOR,
    Vendor("ANTHROPIC_API_KEY", "claude-sonnet-5-6", {"id": "anthropic", "type": "anthropic-messages"}),
)
DEMO = "demo"

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin")

_TEMPLATE = """\
# The configuration of `axlr-serve --dev`. Edit it and run `axlrctl reload`, or delete it to start afresh.
api_listen: 127.0.0.1:8443
probe_listen: 127.0.0.1:8081
workspace: {workspace}
state_dir: {state_dir}

server_cert_file: {server_cert_file}
server_key_file: {server_key_file}
client_ca_file: {ca_file}
principals_file: {principals_file}

kmp: false
made: false

# A session names its model as <provider id>:<model>. A provider is added here when
# OPENROUTER_API_KEY, OPENAI_API_KEY or ANTHROPIC_API_KEY is first seen.
providers:
  - id: demo
    type: demo
defaults:
  model: demo

tools:
  # Every call waits for approval. To let reads run at once:
  # permissions:
  #   local_read: {{allow: true}}
  sandbox:
    # Commands may read these besides the system's directories. They were on PATH when this file was written.
    read:{toolchains}
"""
_AGENTS = """
# axlrctl run --agent coder PROMPT
agents:
  default:
    principals: ["*"]
  coder:
    description: Reads the workspace unasked, and asks before it changes anything
    instructions: Read the code before you change it. Run the tests before you finish.
    principals: []  # admins only; add the principals who may read the workspace unasked
    delegates: [reviewer]
    tools:
      permissions:
        local_read: {allow: true}
        local_exec:
          allow:
            - {field: command, regex: 'pwd|ls( -[1ahlRt]+)*( [\\w.][\\w./-]*)*'}
            - {field: command, regex: 'git (status|diff|log|show)( (-[0-9]+|-s|--short|--stat|--staged|--oneline))*'}
  reviewer:
    description: Reviews code and reports its faults. It asks before each call
    principals: []
"""


def load_dev_config(home: DevHome, workspace: Path | None, *, follow_keys: bool = True) -> Config:
    """Without `follow_keys`, an existing file is only read."""
    record_file = home.root / "written.json"
    if not home.config_file.exists():
        record_file.unlink(missing_ok=True)
        write_atomically(home.config_file, _first_text(home))
    faults = Faults()
    document = read_document(home.config_file, faults)
    if not faults.causes and _has_expected_shape(document):
        if follow_keys and _follow_keys(home.config_file, record_file):
            document = read_document(home.config_file, faults)
        _leave_out_unset(document)
        if "agents" not in document:
            document |= parse_yaml(_AGENTS, faults)
    if workspace and isinstance(document, dict):
        document["workspace"] = workspace
    return build_config(document, [home.config_file, home.tls_dir], faults)


def _first_text(home: DevHome) -> str:
    paths = {name: _literal(path) for name, path in vars(home).items()}
    toolchains = "".join(f"\n      - {_literal(path)}" for path in dict.fromkeys(_toolchains(home)) if HAS_SANDBOX)
    return _TEMPLATE.format(**paths, toolchains=toolchains or " []") + _AGENTS


def _literal(path: Path) -> str:
    return quote(str(path).replace("{", "{{"))


def _toolchains(home: DevHome) -> Iterator[Path]:
    """The directories on PATH, each widened to its installation if the programs there need one."""
    kept_private = (home.root.resolve(), Path.home().resolve() / ".local/share")
    for entry in map(Path, os.get_exec_path()):
        if not (entry.is_absolute() and os.access(entry, os.R_OK)):
            continue
        folder = entry.resolve()
        if any(map(folder.is_relative_to, _SYSTEM_DIRECTORIES)):
            continue
        installed = any((folder.parent / name).is_dir() for name in ("lib", "libexec", "versions"))
        for candidate in (folder.parent, folder) if installed else (folder,):
            if not any(private.is_relative_to(candidate) for private in kept_private):
                yield candidate
                break


def _has_expected_shape(document: Any) -> bool:
    """If not, the file is left as it is, for the loader to judge."""
    if not isinstance(document, dict):
        return False
    lists: list[Any] = [document.get("providers"), document.get("models", []), document.get("embedding_models", [])]
    if not isinstance(agents := document.get("agents", {}), dict):
        return False
    return all(isinstance(entries, list) for entries in lists) and all(
        isinstance(mapping, dict)
        for mapping in chain(*lists, agents.values(), [document.get("defaults", {}), document.get("search", {})])
    )


def _is_set(vendor: Vendor) -> bool:
    return bool(os.environ.get(vendor.variable, "").strip())


def _follow_keys(config_file: Path, record_file: Path) -> bool:
    """Returns whether the file changed."""
    before = {"seen": [], "model": DEMO}
    if record_file.exists():
        before = json.loads(record_file.read_bytes())
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, MAX_BYTES
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(read_text(config_file, MAX_BYTES))
    providers, defaults = document["providers"], document.get("defaults", {})

    new = [vendor for vendor in VENDORS if _is_set(vendor) and vendor.variable not in before["seen"]]
    for vendor in new:
        ids = [provider.get("id") for provider in providers]
        if vendor.provider["id"] not in ids:
            # A model name without a provider's id goes to the first provider, which should be a real one.
            providers.insert(ids.index(DEMO) if DEMO in ids else len(ids), {**vendor.provider, "key": vendor.reference})

    rewired = _follow_base_url(providers)
    model = before["model"]
    if defaults.get("model") == model and "models" not in document:
        ids = [provider.get("id") for provider in providers]
        usable = (vendor for vendor in VENDORS if _is_set(vendor) and vendor.provider["id"] in ids)
        model = next((f"{vendor.provider['id']}:{vendor.default_model}" for vendor in usable), DEMO)
        defaults["model"] = model
    if not new and not rewired and model == before["model"]:
        return False
    text = io.StringIO()
    yaml.dump(document, text)
    write_atomically(config_file, text.getvalue())
    seen = [*before["seen"], *(vendor.variable for vendor in new)]
    write_atomically(record_file, json.dumps({"seen": seen, "model": model}))
    return True


def _follow_base_url(providers: list[Document]) -> bool:
    """Returns whether OpenAI's entry changed."""
    compatible = bool(os.environ.get("OPENAI_BASE_URL", "").strip())
    unwanted, wanted = (_OPENAI, _COMPATIBLE) if compatible else (_COMPATIBLE, _OPENAI)
    for provider in providers if _is_set(_OPENAI_VENDOR) else ():
        if dict(provider) == {**unwanted, "key": _OPENAI_VENDOR.reference}:
            provider.pop("base_url", None)
            provider.update(wanted)
            return True
    return False


def _leave_out_unset(document: Document) -> None:
    """Drops the providers whose key is unset, and whatever refers to them."""
    unset = [vendor.reference for vendor in VENDORS if not _is_set(vendor)]
    gone = [provider.get("id") for provider in document["providers"] if provider.get("key") in unset]
    if not gone:
        return
    document["providers"] = [provider for provider in document["providers"] if provider.get("id") not in gone]
    lost_models = [model.get("id") for model in document.get("models", []) if model.get("provider") in gone]
    for agent in document.get("agents", {}).values():
        if agent.get("model") in lost_models or str(agent.get("model")).partition(":")[0] in gone:
            agent.pop("model", None)
    for catalogue, chooser in (("models", "defaults"), ("embedding_models", "search")):
        models = document.pop(catalogue, [])
        lost = [model.get("id") for model in models if model.get("provider") in gone]
        if kept := [model for model in models if model.get("provider") not in gone]:
            document[catalogue] = kept
        document[chooser] = {
            key: name
            for key, name in document.get(chooser, {}).items()
            if name not in lost and str(name).partition(":")[0] not in gone
        }
    if DEMO in [entry.get("id") for entry in document["models" if "models" in document else "providers"]]:
        document["defaults"].setdefault("model", DEMO)
