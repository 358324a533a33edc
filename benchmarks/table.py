"""A benchmark's results, as rows of the tables in docs/performance.md."""

from dataclasses import dataclass

from measuring import Cost

HEADER = "| Job | Time | Peak memory | Error | Figure | Value | Target |\n" + "|---" * 7 + "|"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def cells(self) -> list[str]:
        target = ""
        if self.at_most is not None:
            target = f"≤ {number(self.at_most)}{self.unit}, {verdict(self.value <= self.at_most)}"
        if self.at_least is not None:
            target = f"≥ {number(self.at_least)}{self.unit}, {verdict(self.value >= self.at_least)}"
        return [self.name, number(self.value) + self.unit, target]


def slowdown(ours: Cost, floor: Cost, name: str, at_most: float | None = None) -> Figure:
    return Figure(f"Over {name} ({duration(floor.seconds)})", ours.seconds / floor.seconds, "×", at_most)


def speedup(ours: Cost, peer: Cost, name: str, at_least: float | None = None) -> Figure:
    label = f"Speed-up on {name} ({duration(peer.seconds)})"
    return Figure(label, peer.seconds / ours.seconds, "×", at_least=at_least)


def row(job: str, cost: Cost | None, *figures: Figure, error: float | None = None) -> str:
    """A line for each figure."""
    costs = [duration(cost.seconds), f"{cost.megabytes:,.0f} MB"] if cost else ["", ""]
    lead = [job, *costs, "" if error is None else f"{error:.0e}" if error else "0"]
    first, *others = [figure.cells() for figure in figures] or [[""] * 3]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [lead + first, *([""] * 4 + o for o in others)])


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"
