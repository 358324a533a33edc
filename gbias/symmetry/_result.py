"""What `gbias.equivariance` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from gbias.spectra import Table, columns, wrap

_ELEMENTS_SHOWN = 12
_HOW_TO_READ = (
    "An error of 0 is exact. At 1, the output moves as far as it would for another sample. Absolute is the "
    "root mean square change in the output's own units. The interval is at 95%, for other samples like these."
)
_HOW_TO_READ_A_FIT = (
    "Fitted is the error on half of the samples, after a change of channels that was fitted on the other half. "
    "It is lower in the control too, so compare the two."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equivariance:
    """What `gbias.equivariance` returns. It prints as a table."""

    error: float
    """The error of the worst element, as `invariance_error` gives it."""
    absolute: float
    """The same change in the output's own units, as a root mean square over its entries."""
    interval: tuple[float, float]
    """The 95% confidence interval of that element's error, by the delta method on its logarithm.

    It assumes that the rows are independent samples, which a molecule's atoms are not.
    """
    elements: dict[str, float]
    """Each element's error, by a description of it."""
    fitted: float | None = None
    """With `fit`, the worst error on held-out samples that is left after a change of channels.

    A fit lowers the error of an untrained model too, so compare it with `control.fitted`.
    """
    irreps: dict[str, float] = field(default_factory=dict)
    """With `fit`, the number of copies of each irrep that best explains the traces of the fitted matrices.

    They are whole numbers where the fit is exact, and mean little where it is poor. A Lie group is read up to
    degree 6. It is empty if the transform is a function.
    """
    control: Equivariance | None = None
    """The same result for the untrained model or the shuffled weights."""
    layers: dict[str, Equivariance] = field(default_factory=dict)
    """The same result for each layer, by name."""
    outputs: dict[object, Equivariance] = field(default_factory=dict)
    """Where the output has several parts, each one's result by its key."""
    breaks_at: str | None = None
    """The first layer whose error is above round-off, "" if only the output's is, and otherwise None.

    Round-off is up to 1e-4 of the tensor's length in float32, 1e-9 in float64, and 16 eps in half precision. Of
    an offset that the samples share, such as a reference energy, it is 6e-6 in float32 and 6e-11 in float64. A
    layer that has no space counts only if the model's output is above round-off too.
    """
    notes: tuple[str, ...] = ()
    """The warnings, the layers that were left out, and any assumption."""
    _title: str = "Equivariance"

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        own = {f"(output)[{key}]": part for key, part in self.outputs.items()} or {"(output)": self}
        parts = self.layers | own
        fits = any(part.fitted is not None for part in parts.values())
        heading = ["", "error", "absolute", "interval", "control", *(["fitted", "control"] if fits else [])]
        rows = [[name, *part._cells()][: len(heading)] for name, part in parts.items()]
        worst = sorted(self.elements, key=self.elements.__getitem__, reverse=True)[:_ELEMENTS_SHOWN]
        others = self.control.elements if self.control else {}
        elements = [[name, _number(self.elements[name]), _number(others.get(name))] for name in worst]
        lead = f"worst {len(worst)} of {len(self.elements):,}" if len(worst) < len(self.elements) else "element"
        labels = list({label: None for part in parts.values() for label in part.irreps})
        copies = [
            [name + suffix, *(f"{round(each.irreps.get(label, math.nan), 1) + 0:.1f}" for label in labels)]
            for name, part in parts.items()
            for suffix, each in (("", part), (", control", part.control))
            if each is not None and each.irreps
        ]
        notes, head = [*self.notes, _HOW_TO_READ], [wrap(self._title, "")]
        if fits:
            notes.append(_HOW_TO_READ_A_FIT)
        if self.layers:
            where = "the output" if self.breaks_at == "" else repr(self.breaks_at)
            verdict = f"The error first rises above round-off at {where}."
            head.append(
                wrap(
                    "No layer breaks the symmetry beyond round-off." if self.breaks_at is None else verdict,
                    "  ",
                )
            )
        return Table(
            [
                head,
                columns([heading, *rows]),
                columns([[lead, "error", "control"], *elements]) if elements[1:] else [],
                columns([["copies in the fitted action", *labels], *copies]) if copies else [],
                [wrap(note, "  ") for note in notes],
            ]
        )

    def _cells(self) -> list[str]:
        error, fitted = (self.control.error, self.control.fitted) if self.control else (None, None)
        interval = " to ".join(map(_number, self.interval))
        return [
            _number(self.error),
            _number(self.absolute),
            interval,
            *map(_number, (error, self.fitted, fitted)),
        ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if value >= 1e-3 or not value else f"{value:.0e}"
