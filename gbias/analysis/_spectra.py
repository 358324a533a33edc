"""From a batch of gradients or activations to its part of an analysis."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.analysis._results import Analysis
from gbias.models import Owners, padded
from gbias.spaces import Action
from gbias.spectra import measure


@dataclass(frozen=True, eq=False)
class Meter:
    """What the parts of one analysis share. `precision` is the lowest that the model computes in."""

    count: int
    depth: int
    floor: float | None
    precision: torch.dtype

    def gradients(
        self, x: Float[Tensor, "rows outputs ..."], owners: Owners, action: Action, scores: Tensor, **facts: Any
    ) -> Analysis:
        causes = {"non-finite output": ~scores.isfinite().all(dim=1)}
        return self._measure(action._from_gradient(x), owners, action, "gradient", causes, facts)

    def values(self, x: Tensor, owners: Owners, action: Action, kind: str, **facts: Any) -> Analysis:
        return self._measure(x[:, None], owners, action, kind, {}, {"output": "", **facts})

    def _measure(
        self,
        x: Tensor,
        owners: Owners,
        action: Action,
        kind: str,
        causes: dict[str, Tensor],
        facts: dict[str, Any],
    ) -> Analysis:
        outputs, sizes = x.shape[1], None
        if owners is not None:
            x, sizes = padded(x, owners, self.count)
            x = x.transpose(1, 2)
        samples = x.reshape(len(x), -1)
        peaks = samples.abs().amax(dim=1)
        # Later causes overwrite earlier ones.
        causes = {f"zero {kind}": peaks == 0, **causes, f"non-finite {kind}": ~peaks.isfinite()}
        found, names = torch.stack(list(causes.values())), list(causes)
        skipped = dict(sorted({index: names[cause] for cause, index in found.nonzero().tolist()}.items()))
        unusable = found.any(dim=0)
        # Always a copy, so that the spectrum does not change with the `linearization` that the user gets.
        spectrum = measure(
            samples.masked_fill(unusable[:, None], 0), action, self.floor, self.precision, outputs
        )
        if sizes is not None:
            spectrum = replace(spectrum, _channels=sizes * (spectrum._channels // x.shape[2]))
        return Analysis(spectrum=spectrum._without(unusable), depth=self.depth, skipped=skipped, **facts)
