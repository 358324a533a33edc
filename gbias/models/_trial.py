"""The trial of what every figure rests on: a model gives the same output twice, and in any batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gbias.models._inputs import Call
from gbias.models._rows import Rows, possible_rows

Observed = Mapping[Any, Tensor]
"""The tensors of one pass that a call reads."""

_SHARE_OF_SPREAD = 1e-3
_PLAIN_SHARE = 0.05  # No other kernel or order of sums explains this.


@dataclass
class FirstPass:
    """`observe` gives for any call what `observed` is for this one. `precision` is the lowest that it used.

    With `may_interact` its rows need not be independent samples. `has_drawn` says that it used random numbers.
    """

    call: Call
    observed: Observed
    observe: Callable[[Call], Observed]
    precision: torch.dtype
    may_interact: bool = False
    has_drawn: bool = False


class Trial:
    """It lasts as long as its runner, so a probe makes it once.

    A model `is_stateful` if one pass changes what the next computes. Each pass then gets a new copy.
    """

    def __init__(self) -> None:
        self.is_complete = self.is_stateful = self._is_repeatable = False

    def check(self, first: FirstPass) -> None:
        has_several = first.call.samples.count > 1 and not first.may_interact
        is_independent = has_several and _is_independent(first)
        is_in_doubt = first.has_drawn or not (is_independent if has_several else self._is_repeatable)
        if is_in_doubt and not _repeats(first):
            self.is_stateful = True
            if not _repeats(first):
                self.is_stateful = False
                raise is_random()
            is_independent = has_several and _is_independent(first)
        if has_several and not is_independent:
            raise mixes_samples()
        # An output that is the same for all samples, as when the last layer starts at zero, shows nothing.
        self._is_repeatable = any(y.ndim and y.any() for y in first.observed.values())
        varies = any(y.ndim and (y != y[:1]).any() for y in first.observed.values())
        self.is_complete = varies and (has_several or first.may_interact)


def is_random() -> ValueError:
    return ValueError(
        "The model is random, even in evaluation mode: two passes on the same input differ. Turn off its "
        "sampling or dropout, as in F.dropout(x, p, training=self.training)."
    )


def mixes_samples() -> ValueError:
    return ValueError(
        "The model mixes the samples of a batch, even in evaluation mode, so a sample has no figures of its "
        "own. Axis 0 of the inputs must be a batch of independent samples: check batch_first, "
        "track_running_stats and statistics over axis 0. For graphs, pass the vector of each node's graph as "
        '"batch".'
    )


def _repeats(first: FirstPass) -> bool:
    again = first.observe(first.call)
    return all(key in again and _agree(first, y, y, again[key]) for key, y in first.observed.items())


def _is_independent(first: FirstPass) -> bool:
    """A few samples run alone. Where that fails, they run in their place beside other neighbours.

    They are never the first, which a recurrence over axis 0 would leave alone.
    """
    call, count = first.call, first.call.samples.count
    chosen = torch.zeros(count, dtype=torch.bool, device="cpu")
    if (nodes := call.samples.nodes) is None:
        chosen[count // 2 : count // 2 + 2] = True
    else:  # The smallest graph that has edges is the cheapest.
        sizes = nodes.bincount(minlength=count).cpu()
        chosen[1 + int(sizes.where(sizes > 2, len(nodes))[1:].argmin())] = True
    judged = {key: y for key, y in first.observed.items() if call.samples.owners_of(y) is not None}
    # On an accelerator, an index that a smaller batch puts out of range would end the whole process.
    if all(leaf.tensor.is_cpu for leaf in call.leaves):
        try:
            alone = first.observe(part := call.of_samples(chosen))
        except Exception:  # A model may insist on the size of its batch.
            alone = None
        if alone is not None:
            judged = {key: y for key, y in judged.items() if key in alone and alone[key].shape != y.shape}
            if all(_keeps_rows(first, y, alone[key], chosen) for key, y in judged.items()):
                return True
            # Other neighbours would not show what depends on the batch's size. Indices are numbered anew.
            real = {key: y for key, y in judged.items() if y.is_floating_point()}
            if any(_is_rescaled(y, alone[key], chosen, call) for key, y in real.items()):
                return False
            if _is_surely_a_part(part, call) and not all(
                _keeps_rows(first, y, alone[key], chosen, _PLAIN_SHARE) for key, y in real.items()
            ):
                return False
    beside = first.observe(call.altered(~chosen))
    judged = {key: y for key, y in judged.items() if key in beside and beside[key].shape == y.shape}
    return all(_keeps_rows(first, y, beside[key], chosen) for key, y in judged.items())


def _is_surely_a_part(part: Call, whole: Call) -> bool:
    """Whether each input was divided by sample, and none can have been mistaken or be broadcast."""
    samples, pairs = whole.samples, zip(part.leaves, whole.leaves, strict=True)
    if any(own.tensor.ndim and own.tensor.shape == full.tensor.shape for own, full in pairs):
        return False
    if samples.nodes is None:
        return part.samples.count > 1
    counts = [samples.count, *(len(each) for each in (samples.nodes, samples.edges) if each is not None)]
    return len(set(counts)) == len(counts)


def _keeps_rows(
    first: FirstPass, y: Tensor, other: Tensor, chosen: Tensor, share: float = _SHARE_OF_SPREAD
) -> bool:
    """Whether the chosen samples' rows are in `other`, which has either all rows or theirs alone."""

    def keeps(rows: Rows) -> bool:
        theirs = rows.of_samples(other, chosen) if other.shape == y.shape else other
        return _agree(first, y, rows.of_samples(y, chosen), theirs, share)

    return any(map(keeps, possible_rows(y.shape, first.call.samples)))


def _is_rescaled(y: Tensor, alone: Tensor, chosen: Tensor, call: Call) -> bool:
    """Whether all entries changed by one factor."""
    own = y[chosen[call.samples.owners_of(y)].to(y.device)].flatten().double()
    if alone.numel() != len(own) or not own.any():
        return False
    ratio = alone.flatten().double() / own
    return len(own) > 1 and bool((ratio[0] - 1).abs() > 0.1) and torch.allclose(ratio, ratio[0], 1e-2)


def _agree(
    first: FirstPass, whole: Tensor, ours: Tensor, theirs: Tensor, share: float = _SHARE_OF_SPREAD
) -> bool:
    """Up to the round-off of `whole`, of which `ours` is a part, and a small share of its spread."""
    if ours.numel() != theirs.numel():
        return False
    eps = max(torch.finfo(first.precision).eps, torch.finfo(torch.float32).eps)
    whole, change = _finite(whole), _finite(ours.flatten()) - _finite(theirs.flatten())
    spread = _size(whole - whole.mean(0)) if whole.ndim else 0.0
    round_off = min(100 * torch.finfo(first.precision).eps, 0.05) * _size(whole)
    return _size(change) <= max(round_off, max(share, eps**0.5) * spread)


def _finite(y: Tensor) -> Tensor:
    return y.to(torch.promote_types(y.dtype, torch.float64)).nan_to_num(0, 0, 0)


def _size(y: Tensor) -> float:
    """The root mean square, without overflow."""
    peak = float(y.abs().max()) if y.numel() else 0.0
    return peak and peak * float((y / peak).abs().square().mean().sqrt())
