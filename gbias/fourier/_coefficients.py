"""The transform, its inverse and the cross-correlation, as users call them."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Inexact
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, full_precision, to_working_dtype, with_exact_products
from gbias.fourier._base import Stack, transform_of
from gbias.groups import OTHER_GRID, GroupLike, SampledGroup, as_group, factor_axes


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients:
    """The blocks f̂(ρ), each (..., dim, dim), in the order of `group.irreps`. Index by position or label.

    `transform` and `from_blocks` make them.
    """

    group: SampledGroup
    """The group that the signals are on."""
    _stacks: tuple[Stack, ...]  # One for each family of irreps.
    is_real: bool = False
    """Whether they are a real signal's, so that `inverse` returns a real tensor."""

    def __len__(self) -> int:
        return int(self.group._starts[-1])

    def __iter__(self) -> Iterator[Complex[Tensor, "... dim dim"]]:
        return (block for stack in self._stacks for block in stack.unbind(-3))

    def __getitem__(self, irrep: int | str) -> Complex[Tensor, "... dim dim"]:
        if isinstance(irrep, str):
            labels = [known.label for known in self.group.irreps]
            if irrep not in labels:
                raise KeyError(f"{self.group.name} has no irrep {irrep!r}. Its labels begin {labels[:8]}.")
            irrep = labels.index(irrep)
        if not hasattr(irrep, "__index__"):
            raise TypeError(
                "Coefficients are indexed by one irrep. To take samples, index the signal before its transform."
            )
        index = range(len(self))[operator.index(irrep)]
        family = int(np.searchsorted(self.group._starts, index, side="right")) - 1
        return self._stacks[family][..., index - self.group._starts[family], :, :]

    def __repr__(self) -> str:
        return f"Coefficients({self.group!r}, {len(self):,} irreps, batch {tuple(self._stacks[0].shape[:-3])})"


def transform(x: ArrayLike, group: GroupLike) -> Coefficients:
    """f̂(ρ) = Σ f(u) ρ(u), batched and differentiable. On a Lie group the sum is the integral.

    Args:
        x: Signals (..., *grid_shape), real or complex.
        group: A group or its name.

    Returns:
        A complex block (..., dim, dim) for each irrep, on the device and in the precision of x.

    Examples:
        >>> from gbias import fourier, groups
        >>> fourier.transform([1, 2, 3, 4], groups.cyclic(4))["k=1"]
        tensor([[-2.+2.j]], dtype=torch.complex128)
    """
    group = as_group(group)
    signal = as_signal(x, group)
    algorithm, dtype = transform_of(group), signal.dtype.to_complex()
    with full_precision(signal.device):
        stacks = algorithm.forward(with_exact_products(signal))
    return Coefficients(
        group, tuple(s.to(dtype) for s in stacks), algorithm.keeps_real and not signal.is_complex()
    )


def inverse(coefficients: Coefficients) -> Inexact[Tensor, "... grid"]:
    """f(u) = Σ d_ρ tr(f̂(ρ) ρ(u)†) / |G|, where |G| is 1 for a Lie group.

    Args:
        coefficients: From `transform` or `from_blocks`.

    Returns:
        Signals (..., *grid_shape), which are real if `coefficients.is_real`.

    Examples:
        >>> from gbias import fourier
        >>> fourier.inverse(fourier.transform([1, 2, 3, 4], "C4"))
        tensor([1., 2., 3., 4.], dtype=torch.float64)
    """
    check_coefficients(coefficients)
    stacks, algorithm = coefficients._stacks, transform_of(coefficients.group)
    with full_precision(stacks[0].device):
        exact = [with_exact_products(stack.to(stack.dtype.to_complex())) for stack in stacks]
        if coefficients.is_real:
            return algorithm.real_inverse(exact).to(stacks[0].dtype.to_real()).contiguous()
        return algorithm.inverse(exact).to(stacks[0].dtype.to_complex())


def cross_correlate(g: ArrayLike, h: ArrayLike, group: GroupLike) -> Inexact[Tensor, "... grid"]:
    """(g ⋆ h)(u) = Σ g(uv) h(v), which is ĝ(ρ) ĥ(ρ)† for a real h. On a Lie group the sum is the integral.

    Args:
        g: Signals (..., *grid_shape).
        h: Filters (..., *grid_shape). The leading axes of the two broadcast.
        group: A group or its name.

    Returns:
        Signals (..., *grid_shape). On a band-limited group, only their part in the band.

    Examples:
        >>> from gbias import fourier, groups
        >>> fourier.cross_correlate([1, 2, 3, 4], [0, 1, 0, 0], groups.cyclic(4))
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


def check_coefficients(coefficients: object, symbols: Sequence[str] = ()) -> None:
    """Raises unless given `Coefficients` on a suitable group. It is for a plugin's conversions.

    Args:
        coefficients: What a user passed. Another type is a TypeError.
        symbols: The groups to accept, such as ["SO(3)"], and by default any. Another group is a ValueError.

    Examples:
        >>> from gbias import fourier
        >>> fourier.check_coefficients(fourier.transform([1, 3], "C2"), ["SO(3)"])
        Traceback (most recent call last):
        ValueError: Expected coefficients on SO(3), received those on C2.
    """
    if not isinstance(coefficients, Coefficients):
        raise TypeError(f"Expected what fourier.transform returns, received {type(coefficients).__name__}.")
    if symbols and coefficients.group._symbol not in symbols:
        raise ValueError(
            f"Expected coefficients on {' or '.join(symbols)}, received those on {coefficients.group.name}."
        )


def as_signal(x: ArrayLike, group: SampledGroup) -> Inexact[Tensor, "... grid"]:
    signal = as_tensor(x, "The signal")
    if axes := factor_axes(group, signal.shape):
        signal = signal.flatten(-len(axes))
    if signal.shape[-len(group.grid_shape) :] != group.grid_shape:
        point, remedy = "element", "Flatten the group's axes into the last one."
        if math.isinf(group.order):
            point, remedy = "point of its grid", OTHER_GRID
        raise ValueError(
            f"A signal on {group.name} has one entry for each {point}: expected shape "
            f"(..., {', '.join(map(str, group.grid_shape))}), received {tuple(signal.shape)}. {remedy}"
        )
    return to_working_dtype(signal)
