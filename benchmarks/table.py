"""A benchmark's results, as rows of the tables in docs/performance.md."""

from dataclasses import dataclass

from measuring import Cost

HEADER = "| Job | Cost | Figures, with their targets |\n|---|---|---|"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        target = ""
        if self.at_most is not None:
            target = f" (≤{number(self.at_most)}{verdict(self.value <= self.at_most)})"
        if self.at_least is not None:
            target = f" (≥{number(self.at_least)}{verdict(self.value >= self.at_least)})"
        return f"{self.name}: {number(self.value)}{self.unit}{target}"


def slowdown(ours: Cost, floor: Cost, name: str, at_most: float | None = None) -> Figure:
    return Figure(f"Over {name}", ours.seconds / floor.seconds, "×", at_most)


def speedup(ours: Cost, peer: Cost, name: str, at_least: float | None = None) -> Figure:
    return Figure(f"Speed-up on {name}", peer.seconds / ours.seconds, "×", at_least=at_least)


def row(job: str, cost: Cost | None, *figures: Figure, error: float | None = None) -> str:
    costs = [duration(cost.seconds), f"{cost.megabytes:,.0f} MB"] if cost else []
    if error is not None:
        costs.append(f"error {error:.0e}" if error else "error 0")
    return f"| {job} | {', '.join(costs)} | {'<br>'.join(map(str, figures))} |"


def verdict(is_met: bool) -> str:
    return "" if is_met else ", **missed**"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"
