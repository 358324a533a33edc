"""escnn's SO(2), O(2), SO(3) and O(3). Their real irreps are gbias's, but for SO(2), where each is two."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from escnn import group as escnn_group
from escnn.nn import FieldType
from torch import Tensor

from gbias import groups
from gbias.common import Constant, full_precision, with_exact_products
from gbias.fourier import Coefficients, check_coefficients, from_columns, read_features, to_columns
from gbias.groups import determinants

# By escnn's name: the constructor, and from a real irrep's id the labels of the complex ones in it.
_KINDS: dict[str, tuple[Callable[[int], groups.LieGroup], Callable[..., list[str]]]] = {
    "SO(2)": (groups.so2, lambda k: [f"k={k}", f"k={-k}"] if k else ["k=0"]),
    "O(2)": (groups.o2, lambda flip, k: [f"E{k}" if k else f"A{1 + flip}"]),
    "SO(3)": (groups.so3, lambda degree: [f"l={degree}"]),
    "O(3)": (groups.o3, lambda is_odd, degree: [f"{degree}{'eo'[is_odd]}"]),
}
_CIRCULAR = np.array([[1, -1j], [1, 1j]]) / np.sqrt(2)


def lie_group(source: Any, max_degree: int | None = None) -> groups.LieGroup:
    if getattr(source, "name", None) not in _KINDS:
        raise ValueError(
            f"Expected escnn's {', '.join(_KINDS)}, received {source!r}. For its fields, pass a FieldType."
        )
    # escnn has no public name for it. Its irreps() also lists those that were built on demand.
    return _KINDS[source.name][0](source._maximum_frequency if max_degree is None else max_degree)


def band_of(representation: Any) -> groups.SampledGroup:
    whole = lie_group(representation.group, max(irrep_id[-1] for irrep_id in representation.irreps))
    return whole.limited_to([_KINDS[whole._symbol][1](*irrep_id) for irrep_id in set(representation.irreps)])


def import_rotations(elements: Any) -> Tensor:
    """One of escnn's elements, or a list of them, as matrices in double precision."""
    if isinstance(elements, list | tuple) and elements:
        return torch.stack(list(map(import_rotations, elements)))
    if not isinstance(elements, escnn_group.GroupElement):
        raise TypeError(f"Expected an escnn GroupElement or a list of them, received {elements!r:.60}.")
    group = lie_group(elements.group, 0)
    is_flipped, turn = elements.to("MAT") if group._has_reflections else (0, elements.to("MAT"))
    return torch.from_numpy(np.array(turn) * (_flip(group) if is_flipped else 1))


def export_rotations(elements: Any, group: Any) -> Any:
    """Matrices (..., n, n) as elements of the escnn group: one, or nested lists of them."""
    ours = lie_group(group, 0)
    matrices = ours._read(elements).detach().cpu()
    if matrices.ndim > 2:
        return [export_rotations(matrix, group) for matrix in matrices]
    is_flipped = int(determinants(matrices) < 0)
    # escnn's tolerance is tighter than single precision.
    left, _, right = np.linalg.svd(matrices.numpy() * (_flip(ours) if is_flipped else 1))
    return group.element((is_flipped, left @ right) if ours._has_reflections else left @ right, "MAT")


def import_coefficients(features: Any, representation: Any) -> Coefficients:
    """The signal on the group that turns as the features (..., size) do, and has their spectrum.

    For `bl_regular_representation` it is the function that they stand for. A `FieldType` will do as well.
    """
    representation = _read_representation(representation)
    x, band = read_features(features, representation.size, representation.name), band_of(representation)
    with full_precision(x.device):
        exact = with_exact_products(x.to(x.dtype.to_complex()))
        columns = {
            position: torch.einsum("...s,dcs->...dc", exact, reader.like(exact)).to(x.dtype.to_complex())
            for position, reader in _readers(representation, band).items()
        }
    return from_columns(band, columns, not x.is_complex())


def export_coefficients(coefficients: Coefficients, representation: Any) -> Tensor:
    """The features (..., size) that `import_coefficients` takes to these coefficients."""
    representation = _read_representation(representation)
    check_coefficients(coefficients, [lie_group(representation.group, 0)._symbol])
    readers, first = _readers(representation, coefficients.group), coefficients._stacks[0]
    columns = to_columns(coefficients, {p: r.array.shape[1] for p, r in readers.items()}, representation.name)
    features = with_exact_products(first.new_zeros(*first.shape[:-3], representation.size))
    with full_precision(first.device):
        for position, reader in readers.items():
            part = columns[position].to(features.dtype)
            features = features + torch.einsum("...dc,dcs->...s", part, reader.like(part).conj())
    return features.to(first.dtype).real.contiguous() if coefficients.is_real else features.to(first.dtype)


def _read_representation(value: Any) -> Any:
    representation = value.representation if isinstance(value, FieldType) else value
    if not isinstance(representation, escnn_group.Representation):
        raise TypeError(f"Expected an escnn Representation or FieldType, received {type(value).__name__}.")
    return representation


def _readers(representation: Any, group: groups.SampledGroup) -> dict[int, Constant]:
    """For each of the group's irreps that occurs, the rows (dim, copies, size) that read its coordinates."""
    sizes = [representation.group.irrep(*irrep_id).size for irrep_id in representation.irreps]
    parts = np.split(np.asarray(representation.change_of_basis_inv), np.cumsum(sizes)[:-1])
    found: dict[str, list[np.ndarray]] = {}
    for irrep_id, rows in zip(representation.irreps, parts, strict=True):
        labels = _KINDS[group._symbol][1](*irrep_id)
        for label, part in zip(labels, (_CIRCULAR @ rows)[:, None] if labels[1:] else [rows], strict=True):
            found.setdefault(label, []).append(part)
    known = enumerate(irrep.label for irrep in group.irreps)
    return {position: Constant(np.stack(found[label], axis=1)) for position, label in known if label in found}


def _flip(group: groups.LieGroup) -> np.ndarray:
    """What escnn's flip does to the columns of a turn: it mirrors y in the plane, and inverts space."""
    return np.array([1, -1] if group._size == 2 else [-1, -1, -1])
