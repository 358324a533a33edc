"""Every sample's local linearization from one backward pass, which is right only if samples do not interact."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.probe._analysis import describe_skipped

_FAINT = 2.0**-24
_SUSPICIOUS_RATIO = 2.0**8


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
    scores: Float[Tensor, " batch"], x: Float[Tensor, "batch ..."], narrow_range: bool
) -> Tensor:
    """The gradient of scores[i] with respect to x[i].

    Every other sample is weighted by a tiny power of two, which is exact and is undone afterwards. Anything
    that leaks into those samples from the others then stands out, and only that costs further passes.
    `narrow_range` says that part of the model is in float16, where such a weight would underflow.
    """
    faint = torch.arange(len(scores), device=scores.device) % 2 == 1
    if not narrow_range:
        weights = torch.ones_like(scores).masked_fill(faint, _FAINT)
        gradient = _backward(scores, x, weights) / weights.view(-1, *[1] * (x.ndim - 1))
        peaks = gradient.flatten(1).abs().amax(dim=1)
        smallest_safe = torch.finfo(torch.float32).tiny / _FAINT**2
        usual = peaks[::2].nan_to_num(0, 0).max()
        if ((peaks[1::2] > smallest_safe) & (peaks[1::2] <= _SUSPICIOUS_RATIO * usual)).all():
            return gradient
    leak = _backward(scores, x, (~faint).to(scores.dtype))[1::2]
    if leak.nan_to_num(0, 0, 0).any():
        raise ValueError(
            "The model mixes the samples of a batch, even in evaluation mode, so one sample has no "
            "linearization of its own. Axis 0 of the inputs must be a batch of independent samples: check "
            "batch_first, statistics over axis 0, and give a graph's nodes an axis of their own."
        )
    return _backward(scores, x, torch.ones_like(scores))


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
