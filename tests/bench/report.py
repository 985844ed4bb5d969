"""A comparison's results as a table and a chart. Results are `{server: {phase: figures}}`."""

from dataclasses import dataclass
from html import escape

PEERS = ("agno-fg", "opencode")


@dataclass(frozen=True)
class Measure:
    title: str
    path: str
    higher_is_better: bool = False
    times: float | None = None
    """The target, as how many times better than the best of `peers` our figure must be."""
    at_most: float | None = None
    """The target, where it is not a ratio."""
    ours: str = "axlr"
    peers: tuple[str, ...] = PEERS

    def figure(self, results, server):
        value = results.get(server)
        for step in self.path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def figures(self, results):
        pairs = ((server, self.figure(results, server)) for server in results)
        return {server: value for server, value in pairs if value is not None}

    def ratio(self, results):
        figures = self.figures(results)
        ours, theirs = figures.get(self.ours), [figures[peer] for peer in self.peers if figures.get(peer)]
        if not (ours and theirs):
            return None
        return ours / max(theirs) if self.higher_is_better else min(theirs) / ours

    def target(self):
        return f"{self.times:.3g}x" if self.times else "" if self.at_most is None else f"at most {self.at_most:g}"

    def verdict(self, results):
        if self.times and (ratio := self.ratio(results)):
            return "met" if ratio >= self.times else "MISSED"
        if self.at_most is not None and (ours := self.figure(results, self.ours)) is not None:
            return "met" if ours <= self.at_most else "MISSED"
        return ""


MEASURES = (
    Measure("w1, 32 clients: turns a second", "w1.c32.turns_per_s", True, times=12),
    Measure("w2, 32 clients: turns a second", "w2.c32.turns_per_s", True, times=7),
    Measure("w1 on PostgreSQL: turns a second", "w1.c32.turns_per_s", True, 5, ours="axlr-pg", peers=("agno-pg",)),
    Measure("w1, 1 client: median first delta, ms", "w1.c1.first_delta_p50_ms", times=1),
    Measure("w3: p99 lag, ms", "w3.lag_p99_ms", times=10),
    Measure("w3big: p99 lag, ms", "w3big.lag_p99_ms", at_most=500),
    Measure("w3big: missing deltas", "w3big.missing_deltas", at_most=0),
    Measure("cold: start to first turn, s", "cold.median_s", times=1 / 0.6),
    Measure("Memory after w3, MB", "w3.memory_mb", times=1),
    Measure("w1, 32 clients: server CPU a turn, ms", "w1.c32.cpu_ms.server"),
    Measure("w2, 32 clients: server CPU a turn, ms", "w2.c32.cpu_ms.server"),
    Measure("w4: turn 200, ms", "w4.turn200_ms"),
    Measure("Repeated prompt: model calls", "duplicate.concurrent.model_calls", at_most=1),
    Measure("Racing approvals: most tool runs", "double_approve.most_tool_runs", at_most=1),
    Measure("Dropped stream: missing deltas", "reconnect.missing_deltas", at_most=0),
    Measure("kill -9: most tool runs", "crash.most_tool_runs", at_most=1),
)


def markdown_table(rows):
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = [" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)


def table(results):
    rows = [["Measure", *results, "Times better", "Target", "Verdict"]]
    for measure in MEASURES:
        figures, ratio = measure.figures(results), measure.ratio(results)
        if figures and (measure.peers == PEERS or ratio):
            cells = [f"{figures[server]:g}" if server in figures else "" for server in results]
            times = f"{ratio:.1f}x" if ratio else ""
            rows.append([measure.title, *cells, times, measure.target(), measure.verdict(results)])
    return markdown_table(rows)


def problems(figures, where=()):
    """Every phase that failed or counted errors, whose figures are therefore not to be trusted."""
    for key, value in figures.items():
        if isinstance(value, dict):
            yield from problems(value, (*where, key))
        elif key in ("failed", "first_error", "unfinished") and value:
            yield f"{' '.join(where)}: {key}: {value}"


def chart(results):
    """A panel of bars for each measure whose target is a ratio, as SVG. Each has a linear scale from zero."""
    width, label_width, bar_width, row = 720, 90, 540, 22
    shapes, y = [], 12
    for measure in MEASURES:
        figures = measure.figures(results)
        if not (measure.times and measure.peers == PEERS and figures):
            continue
        y += row
        title = f"{measure.title} ({'higher' if measure.higher_is_better else 'lower'} is better)"
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{escape(title)}</text>')
        for server, value in figures.items():
            length = max(1, bar_width * value / (max(figures.values()) or 1))
            colour = "#1f6feb" if server.startswith("axlr") else "#8c959f"
            shapes += [
                f'<text x="{label_width - 8}" y="{y + 14}" text-anchor="end">{escape(server)}</text>',
                f'<rect x="{label_width}" y="{y + 2}" width="{length:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{label_width + length + 6:.1f}" y="{y + 14}">{value:g}</text>',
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
