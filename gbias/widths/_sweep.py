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
from gbias.models import Losses, Model, OutputChoice, Replica, check_some, copied, select_output
from gbias.spaces import SpaceLike
from gbias.spectra import Table, columns, wrap
from gbias.widths._cut import Cut, at_random, projecting, runner_for
from gbias.widths._layer import check_alike, source_of
from gbias.widths._survey import Survey, check_survey
from gbias.widths._surveyor import Surveyor

_NEW_DATA = 3
"""So many times the predicted error of the survey's own data, and the held-out data is unlike it."""
_HOW_TO_READ = (
    "The errors are root mean square changes of the output: measured, predicted from the survey, and predicted "
    "from this data. Predictions are first-order, and assume that the errors at a sample's pixels or nodes add "
    "up. A random cut keeps as many copies as the balanced one."
)


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `gbias.sweep` returns. It prints as a table."""

    full: float
    """The loss of the unchanged model."""
    rows: list[dict[str, Any]]
    """A dict for each cut.

    "cut" is its kind, "share" the share of channels kept, and "loss" the loss under it. The root mean square
    change of the output is there as "measured", as "predicted" from the survey, and as "predicted_here" from
    this data.
    """
    output: str
    """The output whose change is measured, in words."""
    notes: tuple[str, ...]
    """Caveats, as when this data puts a cut's error at over three times what the survey predicts."""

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
        output: As for `analyze`. The default is what the survey was given. A survey from a file does not store
            that, so pass it again.
        batch: As for `analyze`, with the same default as `output`.
        kwargs: As for `analyze`, with the same default as `output`.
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
    losses = Losses(loss)
    check_survey(survey)
    shares: Any = irrep_names(keep)
    chosen = {by: [survey.cut(share, by=by) for share in shares] for by in ("balanced", "activations")}
    dropped = [(f"without {getattr(name, 'label', name)}", survey.cut(drop=name)) for name in irrep_names(drop)]
    given = {"output": output, "batch": batch, "kwargs": kwargs}
    options = {
        **source_of(survey.layers).options,
        **{name: value for name, value in given.items() if value is not None},
    }
    runner = runner_for(survey.layers, model, layers, labels=losses.labels, **options)
    surveyor, cuts = Surveyor(runner), list[tuple[str, Cut]]()

    def measure(replica: Replica) -> list[float]:
        """The squared change of the output under each cut."""
        surveyor.add(replica)
        if not cuts:
            check_alike(survey.layers, surveyor.result().layers)
            chosen["random"] = [at_random(cut, surveyor.actions()) for cut in chosen["balanced"]]
            cuts.extend([*((by, cut) for by, alike in chosen.items() for cut in alike), *dropped])
        call, scores, unchanged = replica.call(), [], None
        for cut in (None, *(cut for _, cut in cuts)):
            result = replica.run(call.arguments(), None if cut is None else projecting(cut.layers))
            unchanged = copied(result) if cut is None else unchanged
            picked = select_output(result, replica.copy_of(runner.options.output), call.samples, unchanged)[0]
            scores.append(picked.detach().double().clone())
            losses.add(cut, replica, call.samples, result)
        return [float((each - scores[0]).square().sum()) for each in scores[1:]]

    check_some(squares := runner.map(measure, inputs, progress))
    here = surveyor.result()
    rows = [
        {"cut": name, "share": cut.share, "loss": losses.mean(cut), "measured": math.sqrt(total / here.samples)}
        | {"predicted": cut.error, "predicted_here": cut.error_on(here)}
        for (name, cut), total in zip(cuts, np.sum(squares, axis=0).tolist(), strict=True)
    ]
    for note in (notes := _novelty(rows)):
        warnings.warn(note, GbiasWarning, stacklevel=2)
    return Sweep(losses.mean(None), rows, survey.output, (*notes, *survey._concerns()))


def _novelty(rows: list[dict[str, Any]]) -> list[str]:
    """A cut that costs next to nothing, beside the others, has no say."""
    least = 1e-4 * max((row["predicted"] for row in rows), default=0)
    balanced = [row for row in rows if row["cut"] == "balanced" and row["predicted_here"] > least > 0]
    ratio = max((row["predicted_here"] / max(row["predicted"], least) for row in balanced), default=0)
    note = (
        f"This data is unlike the survey's: the predicted error of a cut is up to {ratio:,.0f} times as high. "
        "A cut is only as good as its data. Survey data of both kinds, or more of it."
    )
    return [note] if ratio > _NEW_DATA else []
