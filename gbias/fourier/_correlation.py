from typing import Any

import torch
from jaxtyping import Inexact
from torch import Tensor

from gbias.fourier._base import transform_of
from gbias.fourier._coefficients import Coefficients, as_signal, inverse, transform
from gbias.groups import as_group


def cross_correlate(g: Any, h: Any, group: Any) -> Inexact[Tensor, "... grid"]:
    """(g ⋆ h)(u) = Σ g(uv) h(v), which is ĝ(ρ) ĥ(ρ)† for a real h. The leading axes broadcast.

    On a Lie group the sum is the integral. Only the band's part of the result is returned.

    >>> from gbias import groups
    >>> cross_correlate([1, 2, 3, 4], [0, 1, 0, 0], groups.cyclic(4))
    tensor([2., 3., 4., 1.], dtype=torch.float64)
    """
    group = as_group(group)
    g, h = as_signal(g, group), as_signal(h, group)
    if any(1 not in (m, n) and m != n for m, n in zip(g.shape[::-1], h.shape[::-1], strict=False)):
        raise ValueError(f"The shapes {tuple(g.shape)} and {tuple(h.shape)} do not broadcast.")
    dtype = torch.promote_types(g.dtype, h.dtype)
    pairs = zip(
        transform(g.to(dtype), group)._stacks, transform(h.to(dtype).conj(), group)._stacks, strict=True
    )
    products = tuple(a * b.conj() if a.shape[-1] == 1 else a @ b.mH for a, b in pairs)
    return inverse(
        Coefficients(group, products, is_real=transform_of(group).keeps_real and not dtype.is_complex)
    )
