"""What the operator lets the commands of a workspace do."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from axlr.config import Config
from axlr.config.platform import HAS_SANDBOX
from axlr.config.routes import overlap, within
from axlr.config.workspaces import SANDBOX
from axlr.system.processes import machine_memory
from axlr.tools.commands import git
from axlr.tools.commands.hosts import Host, parse_host
from axlr_contract.config import SandboxConfig, SandboxLimits, WorkspaceConfig

if TYPE_CHECKING:
    from axlr.tools.commands.layout import Layout

MIB = 1024 * 1024
_MAX_FORWARDS = 64


@dataclass(frozen=True, slots=True)
class Policy:
    layout: "Layout | None" = None
    """None if the sandbox is off, or the system has none."""
    hosts: Sequence[Host] | None = None
    """None if the network is open."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)
    variables: Mapping[str, str] = field(default_factory=dict)
    upstream_proxy: str | None = None
    folder: str | None = None
    """Where HOME and /tmp last as long as the workspace. With None, they end with the server."""
    repositories: Sequence[str] = ()
    """Those that the workspace began with, relative to it."""

    @property
    def memory_bytes(self) -> int:
        return self.limits.memory_mb * MIB if self.limits.memory_mb else machine_memory() // 2

    @property
    def total_memory_bytes(self) -> int:
        """For all commands together."""
        return max(self.memory_bytes, machine_memory() * 3 // 4)

    @property
    def forwards(self) -> list[Host]:
        """The listed ports of the machine's loopback. Each appears at the same address in the sandbox."""
        listed = (host for host in self.hosts or () if host.port and host.address and host.address.is_loopback)
        return list(dict.fromkeys(listed))[:_MAX_FORWARDS]


class Policies:
    """Those of all workspaces. Every path in them is resolved at start, before any command can have changed it."""

    def __init__(self, config: Config, faults: list[str]) -> None:
        self._config = config
        roots = {name: os.path.realpath(workspace.root) for name, workspace in config.workspaces.items()}
        self._divided = [roots[name] for name, workspace in config.workspaces.items() if workspace.per != "server"]
        """Roots that hold a folder for each session or owner. No setting can open them."""
        top_level = os.path.realpath(config.workspace)
        self._shared = [root for root in (top_level, *roots.values()) if root not in self._divided]
        self.top_level = self._read(top_level, config.tools.sandbox, "tools.sandbox", faults)
        self.by_root = {top_level: self.top_level}
        self._keys = {top_level: "tools.sandbox"}
        for name, workspace in config.workspaces.items():
            own_faults: list[str] = []
            key = f"workspaces.{name}.sandbox"
            policy = self._read(roots[name], _settings(config, workspace), key, own_faults)
            if template := workspace.template and os.path.realpath(workspace.template):
                anchors = [os.path.relpath(anchor, template) for anchor in git.find_anchors(template)]
                policy = replace(policy, repositories=anchors)
            self.by_root[roots[name]] = policy
            self._keys.setdefault(roots[name], key)
            faults += [fault for fault in own_faults if fault.replace(key, "tools.sandbox", 1) not in faults]

    def hiding(self, config: Config, faults: list[str]) -> "Policies":
        """The same, with the private paths of a later configuration too."""
        stricter = copy(self)
        stricter.by_root = dict(self.by_root)
        for root, policy in self.by_root.items():
            if policy.layout:
                layout = policy.layout.hiding(map(str, config.private_paths))
                stricter.by_root[root] = replace(policy, layout=layout)
                faults += (f"{self._keys[root]}.{fault}" for fault in layout.faults())
        return stricter

    def of(self, workspace: str) -> Policy:
        if policy := self.by_root.get(workspace):
            return policy
        root = within(workspace, self._divided)
        assert root
        policy = self.by_root[root]
        assert policy.layout
        folder = f"{os.path.dirname(workspace)}/{SANDBOX}"
        return replace(policy, layout=policy.layout.moved_to(workspace), folder=folder)

    def _read(self, root: str, settings: SandboxConfig | Literal["off"], key: str, faults: list[str]) -> Policy:
        config = self._config
        if settings == "off" or not HAS_SANDBOX:
            return Policy(variables=config.tools.exec_env)
        from axlr.tools.commands.environment import rustup_home
        from axlr.tools.commands.layout import Layout

        read, variables = settings.read, config.tools.exec_env
        opened = [root, *map(os.path.realpath, (*read, *settings.write))]
        others = (each for each in self._shared if not any(overlap(each, path) for path in opened))
        private = [*map(str, config.private_paths), *self._divided, *others]
        layout = Layout(root, private, read, settings.write)
        own_faults = layout.faults()
        if "RUSTUP_HOME" not in variables and (toolchains := rustup_home(layout)):
            wider = Layout(root, private, [*read, toolchains], settings.write)
            if not wider.faults():
                layout, variables = wider, {"RUSTUP_HOME": toolchains, **variables}
        hosts = None if settings.network == "open" else list(_hosts(settings.network.allow, own_faults))
        faults += (f"{key}.{fault}" for fault in own_faults)
        return Policy(layout, hosts, settings.limits, variables, config.proxy)


def _settings(config: Config, workspace: WorkspaceConfig) -> SandboxConfig | Literal["off"]:
    """Key by key, its own replace the top-level ones. A path that all can write would join what is to stay apart."""
    if (top_level := config.tools.sandbox) == "off":
        return "off"
    own = {key: getattr(workspace.sandbox, key) for key in workspace.sandbox.model_fields_set}
    return top_level.model_copy(update=own if workspace.per == "server" else {"write": [], **own})


def _hosts(entries: Sequence[str], faults: list[str]) -> Iterator[Host]:
    for index, entry in enumerate(entries):
        try:
            host = parse_host(entry)
            if host.name.split(".")[-1] == "localhost" or (host.address and not (host.may_be_public or host.port)):
                raise ValueError("is not public, so it must be an address with a port, such as 127.0.0.1:8080")
        except ValueError as error:
            faults.append(f"network.allow[{index}]: {error}")
        else:
            yield host
