"""p-norms through logarithms, which neither overflow nor vanish at any depth."""

import math
import warnings

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import GbiasWarning, real_number

PerSample = Float[Tensor, " batch"]


def read_exponent(p: float) -> float:
    if not real_number(p, "p") > 0:
        raise ValueError(f"p must be positive, received {p!r}. For depth L it is 2/L; for p = 0 use rank().")
    return float(p)


def log_norm_from_squares(
    squares: Float[Tensor, "batch values"], weights: Float[Tensor, " values"], p: float
) -> PerSample:
    """log (Σ weights · values^p)^(1/p), in float64, for values of at most 1."""
    if p > 2:
        # About the largest value, so that high powers do not all vanish.
        peaks = squares.amax(dim=1).double()
        if math.isinf(p):
            return peaks.log() / 2
        return peaks.log() / 2 + _log_sum(squares / peaks.where(peaks > 0, 1)[:, None], weights, p / 2) / p
    # The root 1/p multiplies the sum's error, so a deep model needs double precision for the powers too.
    return _log_sum(squares if p >= 0.25 else squares.double(), weights, p / 2) / p


def _log_sum(bases: Tensor, weights: Tensor, exponent: float) -> PerSample:
    # exp2 of log2 is ten times faster than pow. The logarithm of 0 is slow, though, and has no gradient.
    log_weights = weights.log2().to(bases)
    if bases.requires_grad or not bases.amin().item() > 0:
        present = bases.detach().sign()
        terms = log_weights.add((1 - present).add_(bases).log2(), alpha=exponent).exp2_() * present
    else:
        logarithms = bases.log2()
        terms = torch.add(log_weights, logarithms, alpha=exponent, out=logarithms).exp2_()
    return terms.sum(dim=1).double().log()


def exp_or_warn(logarithms: PerSample, remedy: str) -> PerSample:
    figures = logarithms.exp()
    if figures.isinf().any():
        warnings.warn(f"The norm is beyond float64 and is given as inf. {remedy}", GbiasWarning, stacklevel=3)
    return figures
