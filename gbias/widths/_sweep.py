"""The evidence for a cut: the user's own loss on held-out data, along a range of cuts and their controls."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbias.common import GbiasWarning
from gbias.groups import IrrepNames, irrep_names
from gbias.models import Call, Model, OutputChoice, Replica, check_loss, check_some, mean_loss, select_output
from gbias.spaces import SpaceLike
from gbias.spectra import Table, columns, wrap
from gbias.widths._cut import Cut
from gbias.widths._survey import Survey, check_survey
from gbias.widths._surveyor import Surveyor, Tally

_NEW_DATA = 3
"""So many times the predicted error of the survey's own data, and the held-out data is unlike it."""
_HOW_TO_READ = (
    "The errors are root mean square changes of the output: measured, predicted from the survey, and predicted "
    "from this data. A prediction is of first order, and takes a sample's sites to err alike. "
    "A random cut keeps as many copies as the balanced one."
)


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `gbias.sweep` returns. `full` is the loss of the unchanged model, and `rows` has a dict a cut.

    Their keys are "cut", "share", "loss", and the errors "measured", "predicted" and "predicted_here".
    """

    full: float
    rows: list[dict[str, Any]]
    output: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        errors = ("measured", "predicted", "predicted_here")
        cells = [
            [row["cut"], f"{row['share']:.1%}", f"{row['loss']:.4g}", *(f"{row[key]:.3g}" for key in errors)]
            for row in self.rows
        ]
        head = ["cut", "kept", "loss", "error", "predicted", "from this data"]
        table = columns([head, ["none", "100.0%", f"{self.full:.4g}", "", "", ""], *cells])
        notes = [wrap(note, "  ") for note in (*self.notes, _HOW_TO_READ)]
        return Table([["Sweep of cuts", wrap(self.output, "  output  ")], table, notes])


def sweep(
    model: Model,
    inputs: object,
    loss: Callable[..., Any],
    survey: Survey,
    keep: float | Iterable[float] = (0.75, 0.5, 0.25, 0.125),
    *,
    drop: IrrepNames = (),
    layers: Mapping[str, SpaceLike] | None = None,
    output: OutputChoice = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Measures a loss under a range of cuts: by balanced values, by activations and at random.

    Args:
        model: The model that was surveyed.
        inputs: Held-out data, as for `analyze`.
        loss: As for `ablate`. It may be any metric.
        survey: What `gbias.survey` returned.
        keep: The shares of the channels to keep.
        drop: Irreps or degrees. Leaving out each is one more cut.
        layers: As for `Cut.applied`.
        output: As for `analyze`. The default is the survey's, which one from a file has lost.
        batch: Likewise.
        kwargs: Likewise.
        progress: As for `analyze`.

    Returns:
        For each cut the loss, and the predicted and the measured change of the output.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> model, x = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Conv2d(8, 1, 2)), torch.randn(200, 1, 4, 4)
        >>> surveyed = gbias.survey(model, x[:100], layers={"0": "p1"})
        >>> result = gbias.sweep(model, x[100:], torch.square, surveyed, keep=[0.5, 0.25])
    """
    check_loss(loss)
    check_survey(survey)
    shares: Any = irrep_names(keep)
    chosen = {by: [survey.cut(share, by=by) for share in shares] for by in ("balanced", "activations")}
    dropped = [(f"without {getattr(name, 'label', name)}", survey.cut(drop=name)) for name in irrep_names(drop)]
    given = {"output": output, "batch": batch, "kwargs": kwargs}
    options = {**survey._asked, **{name: value for name, value in given.items() if value is not None}}
    surveyor = survey._subject(Surveyor, model, layers, activations=True, **options)
    cuts, total, sums = list[tuple[str, Cut]](), Tally(), list[np.ndarray]()

    def measure(replica: Replica) -> tuple[Tally, np.ndarray]:
        tally = surveyor.tally(replica, total.batches)
        if not cuts:
            survey._check_alike(surveyor.result(tally), needs_all=True)
            chosen["random"] = [cut._at_random(tally.actions()) for cut in chosen["balanced"]]
            cuts.extend([*((by, cut) for by, alike in chosen.items() for cut in alike), *dropped])
        return tally, _summed(replica, loss, [cut for _, cut in cuts])

    def add(part: tuple[Tally, np.ndarray]) -> None:
        total.add(part[0])
        sums[:] = [sum(sums, part[1])]

    surveyor.map(measure, inputs, progress, then=add)
    check_some(sums)
    here, ((full, _), *means) = surveyor.result(total), (sums[0] / total.samples).tolist()
    rows = [
        {"cut": name, "share": cut.share, "loss": value, "measured": math.sqrt(squares)}
        | {"predicted": cut.error, "predicted_here": cut.error_on(here)}
        for (name, cut), (value, squares) in zip(cuts, means, strict=True)
    ]
    for note in (notes := _novelty(rows)):
        warnings.warn(note, GbiasWarning, stacklevel=2)
    return Sweep(full, rows, survey.output, (*notes, *survey._concerns()))


def _summed(replica: Replica, loss: Callable[..., Any], cuts: list[Cut]) -> np.ndarray:
    """Over the samples, the loss and the squared change of the output: with no cut, and then with each."""
    call, mean_of = Call(replica.subject, replica.arguments(replica.inputs)), mean_loss(replica, loss)
    output, rows, uncut = replica.twin(replica.subject.options.output), [], None
    for visit in (None, *(cut._visit() for cut in cuts)):
        result = replica.run(call.arguments(), visit)
        scores = select_output(result, output, call.samples)[0].detach().double()
        uncut = scores if uncut is None else uncut
        rows.append([mean_of(result) * call.samples.count, float((scores - uncut).square().sum())])
    return np.array(rows)


def _novelty(rows: list[dict[str, Any]]) -> list[str]:
    """A cut that costs next to nothing, beside the others, has no say."""
    least = 1e-4 * max((row["predicted"] for row in rows), default=0)
    balanced = [row for row in rows if row["cut"] == "balanced" and row["predicted_here"] > least > 0]
    ratio = max((row["predicted_here"] / max(row["predicted"], least) for row in balanced), default=0)
    note = (
        f"This data is unlike the survey's: it puts the error of a cut up to {ratio:,.0f} times as high. A "
        "cut is only as good as its data. Survey data of both kinds, or more of it."
    )
    return [note] * (ratio > _NEW_DATA)
