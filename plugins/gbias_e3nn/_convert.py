"""e3nn's features and rotations as gbias's, and back.

e3nn's polar axis is y, and its (x, y, z) is gbias's (y, z, x). In those frames the two have the same matrices.
"""

from typing import Any

import numpy as np
from e3nn import o3
from torch import Tensor

from gbias import groups
from gbias.common import Constant, as_tensor, one_of, to_working_dtype
from gbias.fourier import Coefficients, check_coefficients, from_columns, read_features, to_columns

_GROUPS = {"O(3)": groups.o3, "SO(3)": groups.so3}


def import_rotations(matrices: Any) -> Tensor:
    """The elements of `groups.o3` or `groups.so3` for the matrices that `D_from_matrix` takes."""
    return _rolled(matrices, 1)


def export_rotations(elements: Any) -> Tensor:
    """The matrices for which `D_from_matrix` gives `irrep.matrices(elements)`."""
    return _rolled(elements, -1)


def import_coefficients(features: Any, irreps: Any, group: str = "O(3)") -> Coefficients:
    """The signal on "O(3)" or "SO(3)" that turns as the features (..., dim) do, and has their spectrum."""
    irreps, symbol = o3.Irreps(irreps), one_of(group, list(_GROUPS), "group")
    x, band = read_features(features, irreps.dim, str(irreps)), band_of(irreps, symbol)
    channels = _channels(irreps, band)
    return from_columns(band, {p: x[..., where.like(x)] for p, where in channels.items()}, not x.is_complex())


def export_coefficients(coefficients: Coefficients, irreps: Any) -> Tensor:
    """The features (..., irreps.dim) that `import_coefficients` takes to these coefficients."""
    check_coefficients(coefficients, list(_GROUPS))
    irreps = o3.Irreps(irreps)
    channels = _channels(irreps, coefficients.group)
    columns = to_columns(coefficients, {p: where.array.shape[1] for p, where in channels.items()}, str(irreps))
    features = coefficients._stacks[0].new_zeros(*coefficients._stacks[0].shape[:-3], irreps.dim)
    for position, where in channels.items():
        features[..., where.like(features)] = columns[position]
    return features.real.contiguous() if coefficients.is_real else features


def band_of(irreps: Any, symbol: str = "O(3)") -> groups.SampledGroup:
    present = [irrep for copies, irrep in irreps if copies]
    if not present:
        raise ValueError("The irreps are empty. Name at least one, as in o3.Irreps('0e + 1o').")
    whole = _GROUPS[symbol](max(irrep.l for irrep in present))
    return whole.limited_to([_label(irrep, symbol) for irrep in present])


def _label(irrep: Any, symbol: str) -> str:
    return str(irrep) if symbol == "O(3)" else f"l={irrep.l}"


def _channels(irreps: Any, group: groups.SampledGroup) -> dict[int, Constant]:
    """For each of the group's irreps that occurs, the channels (dim, copies), gathered from every entry."""
    found: dict[str, list[np.ndarray]] = {}
    for (copies, irrep), where in zip(irreps, irreps.slices(), strict=True):
        channels = np.arange(where.start, where.stop).reshape(copies, irrep.dim).T
        found.setdefault(_label(irrep, group._symbol), []).append(channels)
    labels = enumerate(irrep.label for irrep in group.irreps)
    return {position: Constant(np.hstack(found[label])) for position, label in labels if label in found}


def _rolled(matrices: Any, shift: int) -> Tensor:
    given = to_working_dtype(as_tensor(matrices, "matrices"))
    groups.o3(0)._read(given)
    return given.roll((shift, shift), dims=(-2, -1))
