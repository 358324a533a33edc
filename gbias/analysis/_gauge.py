"""From the tensors of one pass to their spectra, without the samples that have no figures."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.analysis._results import Analysis
from gbias.models import Owners, Precision, padded
from gbias.spaces import Action
from gbias.spectra import measure, row_peaks, split_spectrum

Key = TypeVar("Key")

_MOST_ENTRIES_TOGETHER = 2**22


@dataclass(frozen=True, eq=False)
class Part:
    """A tensor to measure. `kind` names it where a sample is skipped, and `facts` go to its result."""

    x: Float[Tensor, "rows outputs ..."]
    owners: Owners
    action: Action
    kind: str
    facts: dict[str, Any]


def gradients_part(x: Tensor, owners: Owners, action: Action, **facts: Any) -> Part:
    return Part(action._from_gradient(x), owners, action, "gradient", facts)


def values_part(x: Tensor, owners: Owners, action: Action, kind: str, **facts: Any) -> Part:
    return Part(x[:, None], owners, action, kind, {"output": "", **facts})


@dataclass(frozen=True, eq=False)
class Gauge:
    """What the parts of one analysis share. `scores` are what the gradients are of."""

    count: int
    depth: int
    floor: float | None
    precision: Precision
    scores: Float[Tensor, "batch outputs"] | None = None

    def __call__(self, parts: Mapping[Key, Part]) -> dict[Key, Analysis]:
        """Parts that are laid out alike go as one batch, since a small one costs only the calls to torch."""
        kinds = defaultdict[Hashable, list[Key]](list)
        for key, part in parts.items():
            x = part.x
            kinds[id(part.action), id(part.owners), part.kind, x.shape, x.dtype, x.device].append(key)
        found: dict[Key, Analysis] = {}
        for keys in kinds.values():
            step = max(1, _MOST_ENTRIES_TOGETHER // max(1, self._entries(parts[keys[0]])))
            for some in (keys[start : start + step] for start in range(0, len(keys), step)):
                found.update(zip(some, self._together([parts[key] for key in some]), strict=True))
        return {key: found[key] for key in parts}

    def _entries(self, part: Part) -> int:
        """With the padding of graphs."""
        if part.owners is None:
            return part.x.numel()
        return self.count * int(part.owners.bincount(minlength=1).max()) * part.x.shape[1:].numel()

    def _together(self, parts: Sequence[Part]) -> list[Analysis]:
        first, sizes = parts[0], None
        # Always a copy, so that the spectrum does not change with the `linearization` that the user gets.
        if first.owners is None:
            x = torch.cat([part.x for part in parts])
        else:
            owners = torch.cat([first.owners + index * self.count for index in range(len(parts))])
            rows = torch.cat([part.x for part in parts]) if parts[1:] else first.x
            x, sizes = padded(rows, owners, len(parts) * self.count)
            x, sizes = x.transpose(1, 2), sizes[: self.count]
        samples, count = x.reshape(len(x), -1), len(x) // len(parts)
        causes = self._causes(row_peaks(samples).view(len(parts), count), first.kind)
        found, names = torch.stack(list(causes.values()), dim=-1), list(causes)
        skipped: list[dict[int, str]] = [{} for _ in parts]
        for place, sample, cause in found.nonzero().tolist():
            skipped[place][sample] = names[cause]
        if any(skipped):
            unusable = found.any(dim=-1).flatten()
            samples.masked_fill_(unusable[:, None], 0)
        precision = self.precision
        whole = measure(samples, first.action, self.floor, precision.dtype, x.shape[1], precision.roundings)
        if sizes is not None:
            whole = replace(whole, _channels=sizes * (whole._channels // x.shape[2]))
        spectra = split_spectrum(whole._without(unusable) if any(skipped) else whole, len(parts))
        return [
            Analysis(spectrum=spectrum, depth=self.depth, skipped=left_out, **part.facts)
            for part, spectrum, left_out in zip(parts, spectra, skipped, strict=True)
        ]

    def _causes(self, peaks: Float[Tensor, "parts batch"], kind: str) -> dict[str, Tensor]:
        """Later ones overwrite earlier ones."""
        least = torch.finfo(peaks.dtype).tiny if peaks.is_floating_point() else 0
        causes = {f"{kind} that underflows {peaks.dtype}": peaks < least, f"zero {kind}": peaks == 0}
        if kind == "gradient" and self.scores is not None:
            causes["non-finite output"] = ~self.scores.isfinite().all(dim=1).expand_as(peaks)
        return causes | {f"non-finite {kind}": ~peaks.isfinite()}
