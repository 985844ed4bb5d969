"""Which servers go through which phases, and in what order."""

from dataclasses import dataclass

from tests.bench.faults import FAULTS

GROUPS = {
    "perf": ("cold", "warm", "w1", "w2", "w3small", "w3"),
    "big": ("warm", "w3big"),
    "long": ("warm", "w4"),
    "faults": ("warm", *FAULTS),
}


@dataclass(frozen=True)
class Heat:
    """Each server goes through the phases on a fresh process and store."""

    phases: tuple[str, ...]
    servers: tuple[str, ...]
    once: tuple[str, ...] = ()
    """Servers that run only in the first round, because no target turns on their drift."""


HEADLINE = (
    Heat(("warm", "w1", "w2"), ("axlr", "axlr-baseline", "axlr-streamed", "pi"), ("goose", "agno-fg", "opencode")),
    Heat(("warm", "w2"), ("axlr-embedded", "pi-shell")),
    Heat(("warm", "w3"), ("axlr", "goose"), ("axlr-streamed", "pi", "agno-fg", "opencode")),
    Heat(("axlrctl",), ("axlr", "axlr-baseline")),
    Heat(("warm", "stored"), (), ("axlr",)),
    Heat(("cold",), (), ("axlr", "pi", "goose", "agno-fg", "opencode")),
)


def runs(heats, rounds, servers):
    """Each server with its phases. Every other round is reversed, so that a steady drift favours nobody."""
    for number in range(rounds):
        order = [
            (name, heat.phases)
            for heat in heats
            for name in heat.servers + (heat.once if number == 0 else ())
            if name in servers
        ]
        yield from reversed(order) if number % 2 else order
