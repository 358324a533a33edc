"""escnn's fields with no base space, and their features as the coefficients of a signal on the group."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from escnn.group import IrreducibleRepresentation, Representation
from escnn.nn import FieldType
from numpy.typing import ArrayLike
from torch import Tensor

from gbias import groups, spaces
from gbias.fourier import Coefficients, check_coefficients
from gbias_escnn._groups import KINDS, band_of, finite_group, lie_group
from gbias_steerable import channels_of

Readers = dict[str, np.ndarray]
"""For each irrep in a representation, the rows (size, dim, copies) that read its coordinates."""

_CIRCULAR = np.array([[1, -1j], [1, 1j]]) / np.sqrt(2)


class Vectors(spaces.Action):
    """Each part has the channels (copies, size) of one representation."""

    def __init__(self, group: groups.Group, parts: list[tuple[np.ndarray, Readers]], name: str) -> None:
        self.group, self.shape, self.name = group, (sum(where.size for where, _ in parts),), name
        self._parts = parts

    def split(self, x: Tensor) -> dict[str, Tensor]:
        self.bind(x.shape)
        blocks: dict[str, list[Tensor]] = {}
        for where, readers in self._parts:
            fields = x[..., torch.from_numpy(where).to(x.device)].flatten(1, -2)
            for label, rows in readers.items():
                dtype = x.dtype.to_complex() if np.iscomplexobj(rows) else x.dtype
                block = torch.einsum(
                    "bfs,sdc->bdfc", fields.to(dtype), torch.from_numpy(rows).to(x.device, dtype)
                )
                blocks.setdefault(label, []).append(block.flatten(2))
        return {label: torch.cat(columns, dim=2) for label, columns in blocks.items()}


class Continuous(groups.Group):
    """A Lie group, known by the irreps that a field type holds."""

    def __init__(self, name: str, irreps: Sequence[groups.Irrep]) -> None:
        self.name, self.order, self._irreps = name, math.inf, tuple(irreps)

    @property
    def irreps(self) -> tuple[groups.Irrep, ...]:
        return self._irreps


def vector_space(field_type: FieldType) -> Vectors:
    source, channels = field_type.fibergroup, channels_of(field_type)
    name = f"{source.name} on a field type of size {field_type.size}"
    if not source.continuous:
        return Vectors(
            finite_group(source), [(where, _by_matrices(rep)) for rep, where in channels.items()], name
        )
    ids = sorted({irrep_id for representation in channels for irrep_id in representation.irreps})
    irreps = [irrep for irrep_id in ids for irrep, _ in _complex_parts(source.irrep(*irrep_id))]

    def parts(real: IrreducibleRepresentation) -> list[tuple[str, np.ndarray]]:
        return [(irrep.label, rows) for irrep, rows in _complex_parts(real)]

    readers = [(where, _by_irreps(rep, parts)) for rep, where in channels.items()]
    return Vectors(Continuous(source.name, irreps), readers, name)


def labels_of(field_type: FieldType) -> dict[tuple[int, ...], str]:
    """By the id of each real irrep, the label of a complex one in it."""
    source = field_type.fibergroup
    reals = [source.irrep(*irrep_id) for irrep_id in sorted(set(field_type.irreps))]
    return {real.id: real.name if source.continuous else _label(real) for real in reals}


@lru_cache(maxsize=256)
def _label(real: IrreducibleRepresentation) -> str:
    return next(iter(_by_matrices(real)))


def import_coefficients(
    features: Tensor | ArrayLike, representation: Representation | FieldType
) -> Coefficients:
    """The signal on the group that transforms as escnn's features do, and has their spectrum.

    Args:
        features: (..., size).
        representation: Their `Representation` or `FieldType`, of SO(2), O(2), SO(3) or O(3).

    Returns:
        The signal's Fourier coefficients. For `bl_regular_representation` it is the function that the features
        stand for.

    Examples:
        >>> import torch, gbias_escnn
        >>> from escnn.group import so2_group
        >>> gbias_escnn.import_coefficients(torch.ones(8, 2), so2_group().irrep(1))["k=1"].shape
        torch.Size([8, 1, 1])
    """
    representation = _read_representation(representation)
    return spaces.to_coefficients(features, _as_signal(representation), band_of(representation))


def export_coefficients(coefficients: Coefficients, representation: Representation | FieldType) -> Tensor:
    """The inverse of `import_coefficients`.

    Args:
        coefficients: On the representation's group. Energy that the features cannot hold is refused.
        representation: The features' `Representation` or `FieldType`.

    Returns:
        Features (..., size).

    Examples:
        >>> import torch, gbias_escnn
        >>> from escnn.group import so2_group
        >>> vector = so2_group().irrep(1)
        >>> coefficients = gbias_escnn.import_coefficients(torch.tensor([3.0, 4.0]), vector)
        >>> gbias_escnn.export_coefficients(coefficients, vector).round()
        tensor([3., 4.])
    """
    representation = _read_representation(representation)
    check_coefficients(coefficients, [lie_group(representation.group, 0).symbol])
    return spaces.from_coefficients(coefficients, _as_signal(representation))


def _read_representation(value: Representation | FieldType) -> Representation:
    representation = value.representation if isinstance(value, FieldType) else value
    if not isinstance(representation, Representation):
        raise TypeError(f"Expected an escnn Representation or FieldType, received {type(value).__name__}.")
    return representation


def _as_signal(representation: Representation) -> Vectors:
    """In the irreps of gbias's own group."""
    band = band_of(representation)

    def parts(real: IrreducibleRepresentation) -> list[tuple[str, np.ndarray]]:
        labels = KINDS[band.symbol][1](*real.id)
        return list(zip(labels, _CIRCULAR[:, None] if labels[1:] else [np.eye(real.size)], strict=True))

    where = np.arange(representation.size)[None]
    return Vectors(band, [(where, _by_irreps(representation, parts))], representation.name)


def _by_matrices(representation: Representation) -> Readers:
    source = representation.group
    action = spaces.from_matrices(finite_group(source), lambda index: representation(source.elements[index]))
    blocks = action.split(torch.eye(representation.size, dtype=torch.float64, device="cpu"))
    return {label: block.numpy() for label, block in blocks.items()}


def _by_irreps(
    representation: Representation, parts: Callable[[IrreducibleRepresentation], list[tuple[str, np.ndarray]]]
) -> Readers:
    """By the real irreps that escnn declares. `parts` names the complex ones in each, with their rows."""
    reals = [representation.group.irrep(*irrep_id) for irrep_id in representation.irreps]
    readers = np.split(np.asarray(representation.change_of_basis_inv), np.cumsum([r.size for r in reals])[:-1])
    found: dict[str, list[np.ndarray]] = {}
    for real, reader in zip(reals, readers, strict=True):
        for label, rows in parts(real):
            found.setdefault(label, []).append((rows @ reader).T)
    return {label: np.stack(copies, axis=2) for label, copies in found.items()}


def _complex_parts(real: IrreducibleRepresentation) -> list[tuple[groups.Irrep, np.ndarray]]:
    """The complex irreps in a real one, each with the rows that read its coordinates."""
    if real.type == "R":
        return [(groups.Irrep(real.name, real.size, 1), np.eye(real.size))]
    # The eigenspaces of the complex structure J are invariant, and conjugate to each other.
    half = real.size // 2
    rows = np.linalg.eigh(1j * real.endomorphism_basis()[1])[1][:, half:].conj().T
    if real.type != "C":
        raise ValueError(f"gbias cannot split the quaternionic irrep {real.name} of a continuous group.")
    return [(groups.Irrep(real.name, half, 0), rows), (groups.Irrep(f"{real.name}*", half, 0), rows.conj())]
