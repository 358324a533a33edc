"""Elements of Lie groups as users pass them, and the turns that they are made of."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxtyping import Float, Inexact

from gbias import common
from gbias.common import as_tensor, to_working_dtype

if TYPE_CHECKING:
    import torch

_TOLERANCE = 1e-5  # Matrices that were computed in single precision pass.


def read_elements(
    elements: common.ArrayLike, symbol: str, size: int, dtype: torch.dtype, has_reflections: bool
) -> Inexact[torch.Tensor, "... size size"]:
    """In double precision, and refused unless each matrix belongs to the group."""
    import torch

    given = as_tensor(elements, "elements")
    if given.shape[-2:] != (size, size):
        raise ValueError(
            f"Elements of {symbol} are matrices: expected shape (..., {size}, {size}), received "
            f"{tuple(given.shape)}. G.from_angles makes them from angles."
        )
    if given.is_complex() and not dtype.is_complex:
        raise TypeError(f"Elements of {symbol} are real matrices, received {given.dtype}.")
    matrices = given.to(dtype)
    plain = matrices.detach()
    if (is_broken := ~plain.isfinite().flatten(-2).all(dim=-1)).any():
        name, _ = _first(is_broken, is_broken)
        raise ValueError(f"{name} is not a rotation: it has NaN or infinite entries.")
    errors = (plain @ plain.mH - torch.eye(size, dtype=dtype, device=given.device)).abs().amax(dim=(-2, -1))
    if not (errors <= _TOLERANCE).all():
        name, error = _first(~(errors <= _TOLERANCE), errors)
        kind, adjoint = ("unitary", "M.mH") if dtype.is_complex else ("orthogonal", "M.T")
        raise ValueError(
            f"{name} is not a rotation, since it is not {kind}: M @ {adjoint} is {error:.2g} from the "
            f"identity, and the limit is {_TOLERANCE:g}. If that is round-off, pass U @ Vh from its SVD."
        )
    signs = determinants(plain)
    if not has_reflections and (is_wrong := (signs - 1).abs() > 2 * _TOLERANCE).any():
        name, determinant = _first(is_wrong, signs)
        remedy = "Divide it by a root of that." if dtype.is_complex else f"Reflections need groups.o{size}."
        raise ValueError(
            f"{name} is not a rotation in {symbol}: its determinant is {determinant:.3g}. {remedy}"
        )
    return matrices


def read_angles(angles: Sequence[common.ArrayLike], count: int, symbol: str) -> Sequence[torch.Tensor]:
    """Broadcast, in the precision and on the device of the tensors among them."""
    import torch

    if len(angles) != count:
        expected = "one angle" if count == 1 else "three angles: alpha, beta and gamma"
        raise TypeError(f"A rotation in {symbol} has {expected}. Received {len(angles)}.")
    tensors = [to_working_dtype(as_tensor(angle, "An angle")) for angle in angles]
    if any(tensor.is_complex() or not tensor.isfinite().all() for tensor in tensors):
        raise ValueError("Angles must be real and finite, in radians.")
    arrays = [t for t, angle in zip(tensors, angles, strict=True) if type(angle) not in (int, float)] or tensors
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in arrays))
    device = min(tensors, key=lambda tensor: tensor.is_cpu).device
    try:
        return torch.broadcast_tensors(*(tensor.to(device, dtype) for tensor in tensors))
    except RuntimeError as error:
        raise ValueError(f"The angles' shapes {[tuple(t.shape) for t in tensors]} do not broadcast.") from error


def determinants(matrices: Inexact[torch.Tensor, "... size size"]) -> Inexact[torch.Tensor, "..."]:
    import torch

    a, b, *rest = matrices.unbind(-2)
    if rest:
        return (torch.linalg.cross(a, b) * rest[0]).sum(-1)
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def matrix_of(*rows: Sequence[torch.Tensor]) -> Inexact[torch.Tensor, "... rows columns"]:
    import torch

    return torch.stack([torch.stack(torch.broadcast_tensors(*row), dim=-1) for row in rows], dim=-2)


def planar_turn(angle: torch.Tensor) -> Float[torch.Tensor, "... 2 2"]:
    return matrix_of([angle.cos(), -angle.sin()], [angle.sin(), angle.cos()])


def _first(is_wrong: torch.Tensor, values: torch.Tensor) -> tuple[str, complex]:
    index = tuple(is_wrong.nonzero()[0].tolist())
    return f"elements[{', '.join(map(str, index))}]" if index else "The matrix", values[index].item()
