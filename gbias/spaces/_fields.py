"""Direct sums of small representations, each repeated over some of a tensor's channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import ArrayLike, Constant, Selection, as_array, as_tensor
from gbias.fourier import transform_of
from gbias.groups import FiniteGroup, Group, GroupLike, as_finite_group
from gbias.spaces._base import Action
from gbias.spaces._blocks import TOLERANCE, Blocks, channels_to_columns

T = TypeVar("T")

MAX_MATRIX_ENTRIES = 2**27


@dataclass(frozen=True)
class Field:
    """A representation by its matrices, and the channels of each of its copies."""

    matrices: Float[np.ndarray, "order size size"]
    channels: Int[np.ndarray, "copies size"]

    def restricted(self, elements: np.ndarray) -> "Field":
        return Field(self.matrices[elements], self.channels)

    def over(self, base: "Field", width: int) -> "Field":
        """The tensor product with `base`, where each of this field's channels holds `width` of the base's."""
        size = self.matrices.shape[-1] * base.matrices.shape[-1]
        matrices = np.einsum("gij,gkl->gikjl", self.matrices, base.matrices).reshape(-1, size, size)
        channels = self.channels[:, None, :, None] * width + base.channels[:, None]
        return Field(matrices, channels.reshape(-1, size))


@dataclass(frozen=True)
class SplitField:
    """A field in a basis of irreps: coordinate c is row `rows[c]` of a copy of the irrep `irreps[c]`.

    `basis` has one row for each coordinate, and may differ along a leading axis. None is the identity.
    """

    basis: Inexact[np.ndarray, "*cosets size size"] | None
    irreps: Int[np.ndarray, " size"]
    rows: Int[np.ndarray, " size"]
    channels: Int[np.ndarray, "copies size"]


def check_matrix_entries(order: int, size: int) -> None:
    if order * size**2 > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"{order:,} matrices of size {size:,} are too large: the limit is {MAX_MATRIX_ENTRIES:,} entries. "
            "For signals on the group pass the group itself as the space, and for images spaces.image."
        )


def tabulate(representation: Callable[[T], ArrayLike], elements: Sequence[T]) -> np.ndarray:
    """Its matrices. The first one shows whether there is room for all."""
    first = as_array(representation(elements[0]), "A matrix")
    if first.ndim != 2 or not 0 < len(first) == first.shape[1]:
        raise ValueError(f"An element's matrix must be square, received the shape {first.shape}.")
    check_matrix_entries(len(elements), len(first))
    return as_array([as_array(representation(element), "A matrix") for element in elements], "the matrices")


def split_field(group: FiniteGroup, field: Field) -> SplitField:
    """M_ij = d/|G| Σ ρ_ij(g) π(g)ᵀ. M_00 projects onto the first row of ρ's copies, and M_i0 reads row i."""
    bases, irreps, rows = [], [], []
    stacks = transform_of(group).forward(torch.from_numpy(np.ascontiguousarray(field.matrices.T)))
    for stack, start in zip(stacks, group._starts, strict=False):
        dim = stack.shape[-1]
        readers = stack[..., 0].permute(2, 3, 0, 1).numpy() * (dim / group.order)
        readers = np.real_if_close(readers)  # So that real tensors keep real blocks.
        copies = np.trace(readers[:, 0], axis1=1, axis2=2).real.round().astype(np.int64)
        present = np.flatnonzero(copies)
        if len(present):
            ranges = np.linalg.eigh(readers[present, 0])[1][..., ::-1][..., : copies.max()]
            candidates = ranges.conj().swapaxes(1, 2)[:, None] @ readers[present]
            wanted = np.arange(copies.max()) < copies[present, None, None]
            member, row, copy = np.nonzero(np.broadcast_to(wanted, candidates.shape[:3]))
            bases.append(candidates[member, row, copy])
            irreps.append(start + present[member])
            rows.append(row)
    return SplitField(np.concatenate(bases), np.concatenate(irreps), np.concatenate(rows), field.channels)


class Splitter:
    """Changes each field's basis, then gathers the copies of each irrep, from every field, as columns."""

    _at_once: Sequence[Selection] = ()
    """Fields that lie as irreps already are taken straight from their channels, copy after copy."""

    def __init__(self, fields: Sequence[SplitField], dims: Int[np.ndarray, " irreps"]) -> None:
        self._fields = [(Selection(field.channels), _change_of_basis(field.basis)) for field in fields]
        irreps = np.concatenate([np.tile(field.irreps, len(field.channels)) for field in fields])
        rows = np.concatenate([np.tile(field.rows, len(field.channels)) for field in fields])
        copies = np.bincount(irreps)[irreps] // dims[irreps]
        order = np.lexsort((rows, irreps, copies, dims[irreps]))
        shapes, starts = np.unique(np.stack([dims[irreps], copies], axis=1)[order], axis=0, return_index=True)
        gathers = [
            part.reshape(-1, *shape) for part, shape in zip(np.split(order, starts[1:]), shapes, strict=True)
        ]
        self._gathers = [Selection(gather) for gather in gathers]
        self.irreps = [irreps[gather[:, 0, 0]] for gather in gathers]
        if all(basis is None for _, basis in self._fields):
            places = np.concatenate([field.channels.ravel() for field in fields])
            self._at_once = [Selection(places[gather].swapaxes(1, 2)) for gather in gathers]

    def __call__(self, x: Inexact[Tensor, "... size"]) -> list[Inexact[Tensor, "... irreps dim copies"]]:
        if self._at_once:
            return [gather(x).mT for gather in self._at_once]
        return self.by_irrep(self.coordinates(x))

    def coordinates(self, x: Inexact[Tensor, "... size"]) -> Inexact[Tensor, "... size"]:
        """Where the basis differs by coset, x is (..., cosets, orbits, size)."""
        parts = []
        for channels, basis in self._fields:
            part = channels(x)
            if basis is not None:
                matrix = basis.like(x)
                rows = part.flatten(-3, -2) if matrix.ndim == 3 else part
                part = (rows.to(matrix.dtype) @ matrix.mT).view(part.shape)
            parts.append(part.flatten(-2))
        return torch.cat(parts, dim=-1) if parts[1:] else parts[0]

    def by_irrep(self, coordinates: Tensor) -> list[Tensor]:
        return [gather(coordinates) for gather in self._gathers]

    def only_reorders(self) -> bool:
        bases = (basis.array for _, basis in self._fields if basis is not None)
        return all(np.abs(basis - (basis.real > 0.5)).max() < 1e-14 for basis in bases)


def _change_of_basis(basis: np.ndarray | None) -> Constant | None:
    return None if basis is None or (basis == np.eye(basis.shape[-1])).all() else Constant(basis)


class Fields(Action):
    """A direct sum of fields over the flattened last axes."""

    def __init__(self, group: Group, fields: Sequence[SplitField], shape: tuple[int, ...], name: str) -> None:
        self.group, self.shape, self.name = group, shape, name
        self._splitter = Splitter(fields, np.array([irrep.dim for irrep in group.irreps]))

    def _split(self, x: Tensor) -> list[Blocks]:
        return [
            Blocks(channels_to_columns(blocks), irreps, math.sqrt(self.group._mass / blocks.shape[-2]))
            for blocks, irreps in zip(self._splitter(x.flatten(2)), self._splitter.irreps, strict=True)
        ]


def at_a_point(finite: FiniteGroup, fibre: Sequence[Field], group: Group) -> Fields:
    """On a pixel's channels, which do not mix without a `fibre`. `group` has the irreps of `finite`."""
    fibre = fibre or [Field(np.ones((finite.order, 1, 1)), np.array([[0]]))]
    size = sum(field.channels.size for field in fibre)
    return Fields(group, [split_field(finite, field) for field in fibre], (size,), f"{group.name} at a site")


def from_matrices(group: GroupLike, matrices: ArrayLike | Callable[[int], ArrayLike]) -> Action:
    """Vectors on which element g acts as `matrices[g] @ x`.

    Args:
        group: A finite group with all its irreps.
        matrices: (order, size, size) in the order of the group's elements, or a function from an element's
            index to its matrix. They must be orthogonal and multiply as the group does, to within 1e-4. Their
            error raises the round-off floor.

    Returns:
        The action on (batch, ..., size).

    Examples:
        >>> from gbias import groups, spaces
        >>> spaces.from_matrices(groups.cyclic(2), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
        C2 on vectors of size 2
    """
    group = as_finite_group(group, "from_matrices")
    listed = tabulate(matrices, range(group.order)) if callable(matrices) else matrices
    tensor = as_tensor(listed, "matrices").detach()
    size = tensor.shape[-1] if tensor.ndim else 0
    if not size or tensor.shape != (group.order, size, size):
        raise ValueError(
            f"Wrong shape for matrices: expected ({group.order}, size, size), one for each element of "
            f"{group.name} in its order, received {tuple(tensor.shape)}."
        )
    check_matrix_entries(group.order, size)
    if not tensor.isfinite().all():
        raise ValueError("The matrices have NaN or infinite entries, so they are not orthogonal.")
    if tensor.is_complex() and tensor.imag.abs().max() > TOLERANCE:
        raise ValueError("The matrices must be real and orthogonal. Write A + iB as [[A, -B], [B, A]].")
    array = tensor.real.cpu().to(torch.float64).numpy()
    defect = check_representation(group, array)
    field = split_field(group, Field(array, np.arange(size)[None]))
    space = Fields(group, [field], (size,), f"{group.name} on vectors of size {size}")
    space._round_off = 4 * defect
    return space


def check_representation(group: FiniteGroup, matrices: np.ndarray) -> float:
    """The largest error in orthogonality or in a product."""
    errors = np.abs(matrices @ matrices.swapaxes(1, 2) - np.eye(matrices.shape[-1])).max(axis=(1, 2))
    if not errors.max() <= TOLERANCE:
        raise ValueError(
            f"matrices[{errors.argmax()}] is not orthogonal: M @ M.T is {errors.max():.2g} from the identity. "
            "Write the action in an orthonormal basis."
        )
    defect = errors.max()
    for a in (group.identity, *group.generators):
        products = group._multiply(np.array(a), np.arange(group.order))
        errors = np.abs(matrices[a] @ matrices - matrices[products]).max(axis=(1, 2))
        if errors.max() > TOLERANCE:
            b = errors.argmax()
            raise ValueError(
                f"The matrices are not a representation of {group.name}: matrices[{a}] @ matrices[{b}] is "
                f"{errors[b]:.2g} from matrices[{products[b]}]. List them in the order of the group's "
                "elements, and transpose them if they act on row vectors."
            )
        defect = max(defect, errors.max())
    return float(defect)
