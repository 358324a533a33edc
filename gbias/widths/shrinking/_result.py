"""What `gbias.shrink` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from gbias.common import positive_number, whole_number
from gbias.spectra import Table, columns, wrap


@dataclass(frozen=True, repr=False)
class Shrunk:
    """What `gbias.shrink` returns.

    It prints as a table. Pairs hold the large model's figure, then the small one's.
    """

    model: nn.Module
    """The small model, of the large one's class and in its mode."""
    widths: dict[str, dict[str, int]]
    """For each layer whose output could be narrowed, its fields by kind. Plain channels have the kind ""."""
    original_widths: dict[str, dict[str, int]]
    """The same for the large model."""
    keep: float
    """The share of those layers' channels that was kept."""
    error: float
    """On the held-out inputs, the length of the output's change over the length of the output."""
    seconds: tuple[float, float]
    """The time of one held-out batch."""
    parameters: tuple[int, int]
    """The number of parameters."""
    equivariance: tuple[float, float] | None
    """As `invariance_error` gives it, or None if the model declares no symmetry and no space was given."""
    unchanged: dict[str, str]
    """The hidden layers that kept their width for want of a rule, each with the reason."""
    missed: tuple[str, ...]
    """What was asked for and not reached."""
    held_out: int
    """The number of samples that the error was measured on."""
    steps: int
    """The number of distillation steps, or 0 if distillation did not lower the error and was dropped."""
    _trial: Callable[[float, int], dict[str, float]] = field(compare=False)

    @property
    def speedup(self) -> float:
        """The large model's time over the small one's."""
        return self.seconds[0] / self.seconds[1]

    def curve(self, keep: Sequence[float] = (0.125, 0.25, 0.5, 0.75), steps: int = 0) -> list[dict[str, float]]:
        """Builds and measures models of other sizes: a row each, with `keep`, `speedup` and `error`.

        Args:
            keep: The sizes, as shares of the hidden channels.
            steps: The number of distillation steps for each.
        """
        steps = whole_number(steps, "steps", 0)
        return [self._trial(positive_number(share, "keep"), steps) for share in keep]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        title = (
            f"{type(self.model).__name__} with {self.keep:.0%} of its hidden channels: "
            f"{self.speedup:.1f} times as "
            f"fast, with an error of {100 * self.error:.3g}% on {self.held_out:,} held-out samples."
        )
        figures = [
            ["", "before", "after"],
            ["parameters", *(f"{count:,}" for count in self.parameters)],
            [
                "ms a batch",
                *(f"{1000 * each:.3g}" if each < 1 else f"{1000 * each:,.0f}" for each in self.seconds),
            ],
            ["error", "0", f"{self.error:.3g}"],
        ]
        notes = [f"{name} keeps its width: {reason}." for name, reason in self.unchanged.items()]
        if self.equivariance:
            figures.append(["equivariance error", *(f"{each:.1e}" for each in self.equivariance)])
        else:
            notes.append("Equivariance was not checked, since no symmetry was found. Pass space= to check it.")
        widths = [
            [name, _written(self.original_widths[name]), _written(now)] for name, now in self.widths.items()
        ]
        return Table(
            [
                [wrap(line, "") for line in (*self.missed, title)],
                columns(figures),
                columns([["width of", "before", "after"], *widths]),
                [wrap(note, "  ") for note in notes],
            ]
        )


def _written(counts: Mapping[str, int]) -> str:
    """As in 16, 8x0e+4x1o or 4 regular."""
    terms = [
        f"{count}x{kind}" if kind[:1].isdigit() else f"{count} {kind}".strip() for kind, count in counts.items()
    ]
    return (" + " if any(" " in term for term in terms) else "+").join(terms) or "0"
