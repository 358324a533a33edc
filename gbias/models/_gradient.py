"""Every sample's local linearization from one backward pass, which is right only if samples do not interact."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge

from gbias.models._samples import Owners, by_row, peaks

_SUSPICIOUS_RATIO = 2.0**8
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Target:
    """A tensor to differentiate by, as it was when the edge was taken."""

    edge: GradientEdge
    owners: Owners


def check_no_batch_statistics(modules: dict[str, nn.Module]) -> None:
    """Some of these detach their statistics, so that the gradient shows no trace of the other samples."""
    for name, module in modules.items():
        if not vars(module).get("track_running_stats", True) and any(
            "BatchNorm" in kind.__name__ for kind in type(module).__mro__
        ):
            raise ValueError(
                f"The layer {name!r} normalises by the batch even in evaluation mode, so one sample has no "
                "linearization of its own. Build it with track_running_stats=True."
            )


def mixes_samples() -> ValueError:
    return ValueError(
        "The model mixes the samples of a batch, even in evaluation mode, so one sample has no "
        "linearization of its own. Axis 0 of the inputs must be a batch of independent samples: check "
        'batch_first and statistics over axis 0. For graphs, pass the vector of each node\'s graph as "batch".'
    )


def sample_gradients(
    scores: Float[Tensor, " batch"],
    targets: Sequence[Target],
    dtypes: Collection[torch.dtype],
    keeps_batch: bool,
) -> list[Tensor | None]:
    """In each target, every row's gradient of its own sample's score. None where the samples interact.

    Half of the samples are weighted by a power of two far below round-off, which is exact and is undone
    afterwards. Anything that leaks into them from the others then stands out, and only that costs more passes.
    """
    ones = torch.ones_like(scores)
    if len(scores) == 1:
        return list(backward(scores, targets, ones))
    # With no period, so that no shift of the batch maps the halves to themselves.
    is_faint = torch.tensor(
        [index * _GOLDEN_RATIO % 1 > 0.5 for index in range(len(scores))], device=ones.device
    )
    if torch.float16 not in dtypes and keeps_batch:
        tiny = max(torch.finfo(dtype).tiny for dtype in dtypes)
        faint = 2.0 ** (math.log2(tiny) // 3 + 2)
        weights = ones.masked_fill(is_faint, faint)
        pairs = zip(backward(scores, targets, weights), targets, strict=True)
        gradients = [each / by_row(weights, target.owners, each).to(each) for each, target in pairs]
        found = [peaks(each, t.owners, len(scores)) for each, t in zip(gradients, targets, strict=True)]
        if torch.stack([_is_plausible(each, is_faint, tiny / faint**2) for each in found]).all():
            return list(gradients)
    whole, half = (backward(scores, targets, weights) for weights in (ones, ones.masked_fill(is_faint, 0)))
    # A shift that cancels, as in a softmax of z - z.max(), leaks round-off and is harmless.
    tolerance = min(256 * max(torch.finfo(dtype).eps for dtype in dtypes), 0.02)
    return [
        None
        if _largest(part - each * ~by_row(is_faint, target.owners, each)) > tolerance * _largest(each)
        else each
        for each, part, target in zip(whole, half, targets, strict=True)
    ]


def backward(scores: Tensor, targets: Sequence[Target], weights: Tensor) -> tuple[Tensor, ...]:
    edges = [target.edge for target in targets]
    found = torch.autograd.grad(scores, edges, weights, retain_graph=True, allow_unused=True)
    return tuple(
        _zeros(edge, scores) if each is None else each for each, edge in zip(found, edges, strict=True)
    )


def _zeros(edge: GradientEdge, like: Tensor) -> Tensor:
    described = edge.node._input_metadata[edge.output_nr]
    return like.new_zeros(described.shape, dtype=described.dtype)


def _is_plausible(found: Tensor, is_faint: Tensor, least: float) -> Tensor:
    usual = found.masked_fill(is_faint, 0).nan_to_num(0, 0).max()
    return (~is_faint | (found > least) & (found <= _SUSPICIOUS_RATIO * usual)).all() | ~found.any()


def _largest(x: Tensor) -> Tensor:
    return x.nan_to_num(0, 0, 0).abs().max() if x.numel() else x.new_zeros(())
