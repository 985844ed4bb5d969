"""A comparison's results as a table and a chart. Results are `{server: {phase: figures}}`."""

import statistics
from dataclasses import dataclass
from html import escape

SLOWER = ("agno-fg", "opencode")
PEERS = ("pi", "goose", *SLOWER)


@dataclass(frozen=True)
class Measure:
    title: str
    path: str
    ours: str = "axlr"
    peers: tuple[str, ...] = PEERS
    """The ratio is to the best of these."""
    beside: tuple[str, ...] = ()
    higher_is_better: bool = False
    times: float | None = None
    """The target, as how many times better than that our figure must be."""
    at_most: float | None = None
    """The target, where it is not a ratio."""

    def figures(self, results, servers):
        """Those that there are, best first."""
        found = {}
        for server in servers:
            value = results.get(server)
            for step in self.path.split("."):
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                found[server] = value
        return sorted(found.items(), key=lambda pair: pair[1], reverse=self.higher_is_better)

    def ratio(self, ours, theirs):
        """How many times better ours is."""
        above, below = (ours, theirs) if self.higher_is_better else (theirs, ours)
        return above / below if below else float("inf") if above else 1

    def target(self):
        return f"{self.times:.2g}x" if self.times else "" if self.at_most is None else f"at most {self.at_most:g}"

    def verdict(self, ours, ratio):
        if self.times and ratio is not None:
            return "met" if ratio >= self.times else "MISSED"
        if self.at_most is not None:
            return "met" if ours <= self.at_most else "MISSED"
        return ""

    def row(self, results):
        """None if our server has no such figure."""
        if not (own := self.figures(results, [self.ours])):
            return None
        ours, best = own[0][1], self.figures(results, self.peers)[:1]
        ratio = self.ratio(ours, best[0][1]) if best else None
        others = [pair for pair in self.figures(results, self.peers + self.beside) if pair not in best]
        return [
            self.title,
            "" if ratio is None else f"{ratio:.2f}x",
            f"{self.ours} {ours:g}",
            "".join(f"{name} {value:g}" for name, value in best),
            self.target(),
            self.verdict(ours, ratio),
            ", ".join(
                f"{name} {value:g}" + ("" if name.startswith("axlr") else f" ({self.ratio(ours, value):.1f}x)")
                for name, value in others
            ),
        ]


def _turns(title, load, ours, peers, beside=(), times=None):
    return Measure(f"{title}: turns a second", f"{load}.turns_per_s", ours, peers, beside, True, times)


def _streams(title, figure, times):
    return Measure(f"w3: {title}", f"w3.{figure}", "axlr", ("goose",), ("axlr-streamed", "pi", *SLOWER), times=times)


HEADLINE = (
    _turns("w1, 32 clients", "w1.c32", "axlr-streamed", PEERS, ("axlr",), 4),
    _turns("w2, 32 clients, a shell command", "w2.c32", "axlr-streamed", ("pi-shell", "goose"), ("axlr", *SLOWER), 4),
    _turns("w2, 32 clients, a function", "w2.c32", "axlr-embedded", ("pi", *SLOWER), times=2),
    _turns("w2, 1 client, a function", "w2.c1", "axlr-embedded", ("pi", *SLOWER), times=1),
    _streams("p99 lag, ms", "lag_p99_ms", 1 / 3),
    _streams("memory, MB", "memory_mb", 1),
    _streams("p99 first delta, ms", "first_delta_p99_ms", 1),
)
MEASURES = (
    *HEADLINE,
    Measure("Bytes stored for each byte of a paced answer", "stored.bytes_per_byte", peers=(), at_most=12),
    Measure("An axlrctl call, ms", "axlrctl.median_ms", peers=("axlr-baseline",), times=2),
    _turns("w1, 32 clients, the long route", "w1.c32", "axlr", ("axlr-baseline",), times=1),
    _turns("w2, 32 clients, the long route", "w2.c32", "axlr", ("axlr-baseline",), times=1),
    _turns("w1, 1 client", "w1.c1", "axlr-streamed", PEERS, ("axlr",)),
    _turns("w1 on PostgreSQL", "w1.c32", "axlr-pg", ("agno-pg",)),
    _turns("w2 on PostgreSQL", "w2.c32", "axlr-pg", ("agno-pg",)),
    Measure("w1, 1 client: median first delta, ms", "w1.c1.first_delta_p50_ms", "axlr-streamed", beside=("axlr",)),
    Measure("w1, 32 clients: server CPU a turn, ms", "w1.c32.cpu_ms.server", "axlr-streamed", beside=("axlr",)),
    Measure(
        "w2, 32 clients: server CPU a turn, ms",
        "w2.c32.cpu_ms.server",
        "axlr-embedded",
        beside=("axlr-streamed", "axlr", "pi-shell"),
    ),
    Measure("w3: missing deltas", "w3.missing_deltas", peers=(), at_most=0),
    Measure("w3small: p99 lag, ms", "w3small.lag_p99_ms"),
    Measure("w3big: p99 lag, ms", "w3big.lag_p99_ms"),
    Measure("w3big: missing deltas", "w3big.missing_deltas", at_most=0),
    Measure("cold: start to first turn, s", "cold.median_s"),
    Measure("w4: turn 200, ms", "w4.turn200_ms"),
    Measure("Repeated prompt: model calls", "duplicate.concurrent.model_calls", at_most=1),
    Measure("Racing approvals: most tool runs", "double_approve.most_tool_runs", at_most=1),
    Measure("Dropped stream: missing deltas", "reconnect.missing_deltas", at_most=0),
    Measure("kill -9: most tool runs", "crash.most_tool_runs", at_most=1),
)


def medians(repeats):
    """The figures of a phase's repeats as one: the median of each number, and otherwise the first value."""
    if isinstance(repeats[0], dict):
        keys = {key: None for figures in repeats for key in figures}
        return {key: medians([figures[key] for figures in repeats if key in figures]) for key in keys}
    numbers = [value for value in repeats if isinstance(value, int | float)]
    return round(statistics.median(numbers), 3) if numbers else repeats[0]


def markdown_table(rows):
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = [" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)


def table(results):
    heading = ["Measure", "Times better", "Ours", "Against", "Target", "Verdict", "Beside it"]
    return markdown_table([heading, *filter(None, (measure.row(results) for measure in MEASURES))])


def problems(figures, where=()):
    """Every phase that failed or counted errors, whose figures are therefore not to be trusted."""
    for key, value in figures.items():
        if key in ("failed", "first_error", "unfinished"):
            if value:
                yield f"{' '.join(where)}: {key}: {value}"
        else:
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, dict):
                    yield from problems(part, (*where, key))


def chart(results):
    """A panel of bars for each headline measure, as SVG: ours, then the peers from the best. Scales start at zero."""
    width, label_width, bar_width, row = 720, 110, 540, 22
    shapes, y = [], 12
    for measure in HEADLINE:
        own, peers = measure.figures(results, [measure.ours]), measure.figures(results, measure.peers)
        if not (own and peers):
            continue
        bars = own + peers + measure.figures(results, [name for name in measure.beside if name in PEERS])
        y += row
        better = "higher" if measure.higher_is_better else "lower"
        title = f"{measure.title} ({better} is better): {own[0][1] / peers[0][1]:.2g} times {peers[0][0]}'s"
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{escape(title)}</text>')
        for server, value in bars:
            length = max(1, bar_width * value / max(value for _, value in bars))
            colour = "#1f6feb" if server == measure.ours else "#8c959f"
            shapes += [
                f'<text x="{label_width - 8}" y="{y + 14}" text-anchor="end">{escape(server)}</text>',
                f'<rect x="{label_width}" y="{y + 2}" width="{length:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{label_width + length + 6:.1f}" y="{y + 14}">{value:.4g}</text>',
            ]
            y += row
        y += 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y}" viewBox="0 0 {width} {y}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328" role="img">',
            "<title>axlr-serve beside other agent servers</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
