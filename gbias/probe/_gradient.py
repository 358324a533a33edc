"""Every sample's local linearization from one backward pass, which is right only if samples do not interact."""

import math
from collections.abc import Collection

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.probe._analysis import describe_skipped
from gbias.probe._graph import loses_batch_axis

_SUSPICIOUS_RATIO = 2.0**8
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def check_no_batch_statistics(model: nn.Module) -> None:
    """Some of these detach their statistics, so that the gradient shows no trace of the other samples."""
    for name, module in model.named_modules():
        is_batch_norm = any("BatchNorm" in kind.__name__ for kind in type(module).__mro__)
        if is_batch_norm and not getattr(module, "track_running_stats", True):
            raise ValueError(
                f"The layer {name!r} normalises by the batch even in evaluation mode, so one sample has no "
                "linearization of its own. Build it with track_running_stats=True."
            )


def sample_gradients(
    scores: Float[Tensor, " batch"], x: Float[Tensor, "batch ..."], dtypes: Collection[torch.dtype]
) -> Tensor:
    """The gradient of scores[i] with respect to x[i], for a model that computes in `dtypes`.

    Half of the samples are weighted by a power of two far below round-off, which is exact and is undone
    afterwards. Anything that leaks into them from the others then stands out, and only that costs more passes.
    """
    ones = torch.ones_like(scores)
    if len(x) == 1:
        return _backward(scores, x, ones)
    # With no period, so that no shift of the batch maps the halves to themselves.
    is_faint = torch.tensor([index * _GOLDEN_RATIO % 1 > 0.5 for index in range(len(x))], device=x.device)
    by_sample = (-1, *[1] * (x.ndim - 1))
    if torch.float16 not in dtypes and not loses_batch_axis(x, scores):
        tiny = max(torch.finfo(dtype).tiny for dtype in dtypes)
        faint = 2.0 ** (math.log2(tiny) // 3 + 2)
        weights = ones.masked_fill(is_faint, faint)
        gradient = _backward(scores, x, weights) / weights.view(by_sample).to(x)
        peaks = gradient.flatten(1).abs().amax(dim=1)
        usual = peaks.masked_fill(is_faint, 0).nan_to_num(0, 0).max()
        if (~is_faint | (peaks > tiny / faint**2) & (peaks <= _SUSPICIOUS_RATIO * usual)).all():
            return gradient
    gradient = _backward(scores, x, ones)
    leak = _backward(scores, x, ones.masked_fill(is_faint, 0)) - gradient * ~is_faint.view(by_sample)
    # A shift that cancels, as in a softmax of z - z.max(), leaks round-off and is harmless.
    tolerance = min(256 * max(torch.finfo(dtype).eps for dtype in dtypes), 0.02)
    if leak.nan_to_num(0, 0, 0).abs().max() > tolerance * gradient.nan_to_num(0, 0, 0).abs().max():
        raise ValueError(
            "The model mixes the samples of a batch, even in evaluation mode, so one sample has no "
            "linearization of its own. Axis 0 of the inputs must be a batch of independent samples: check "
            "batch_first, statistics over axis 0, and give a graph's nodes an axis of their own."
        )
    return gradient


def _backward(scores: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    gradient = None
    if scores.requires_grad:
        (gradient,) = torch.autograd.grad(scores, x, weights, retain_graph=True, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "The output has no gradient with respect to the inputs, in any sample. The model or the output= "
            "function detaches it, or runs under torch.no_grad()."
        )
    return gradient


def find_unusable(gradient: Tensor, scores: Tensor) -> tuple[dict[int, str], Tensor]:
    """The samples that have no spectrum: the cause for each, and a mask."""
    peaks = gradient.flatten(1).abs().amax(dim=1)
    # Later causes overwrite earlier ones.
    causes = {
        "zero gradient": peaks == 0,
        "non-finite output": ~scores.isfinite(),
        "non-finite gradient": ~peaks.isfinite(),
    }
    skipped = {index: cause for cause, found in causes.items() for index in found.nonzero().flatten().tolist()}
    skipped = dict(sorted(skipped.items()))
    if len(skipped) == len(gradient):
        raise ValueError(
            f"No sample has a spectrum: {describe_skipped(skipped)}. Look for dead units, weights that start "
            "at zero, or NaN in the inputs and weights."
        )
    return skipped, torch.stack(list(causes.values())).any(dim=0)
