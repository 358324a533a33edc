"""e3nn's features and rotations as gbias's, and back.

e3nn's polar axis is y, and its (x, y, z) is gbias's (y, z, x). In those frames the two have the same matrices.
"""

import re

from e3nn import o3
from numpy.typing import ArrayLike
from torch import Tensor

from gbias import groups, spaces
from gbias.fourier import Coefficients, check_coefficients

_GROUPS = {"O(3)": groups.o3, "SO(3)": groups.so3}


def import_rotations(matrices: Tensor | ArrayLike) -> Tensor:
    """The elements of `groups.o3` or `groups.so3` for the matrices that `D_from_matrix` takes."""
    return groups.o3(0).as_elements(matrices).roll((1, 1), dims=(-2, -1))


def export_rotations(elements: Tensor | ArrayLike) -> Tensor:
    """The matrices for which `D_from_matrix` gives `irrep.matrices(elements)`."""
    return groups.o3(0).as_elements(elements).roll((-1, -1), dims=(-2, -1))


def import_coefficients(
    features: Tensor | ArrayLike, irreps: o3.Irreps | str, group: str = "O(3)"
) -> Coefficients:
    """The signal on "O(3)" or "SO(3)" that turns as the features (..., dim) do, and has their spectrum."""
    symbol = {"o3": "O(3)", "so3": "SO(3)"}.get(re.sub(r"[\W_]", "", str(group)).lower())
    if symbol is None:
        raise ValueError(f"group must be one of 'O(3)', 'SO(3)', received {group!r}.")
    band = band_of(o3.Irreps(irreps), symbol)
    return spaces.to_coefficients(features, _action(irreps, symbol), band)


def export_coefficients(coefficients: Coefficients, irreps: o3.Irreps | str) -> Tensor:
    """The features (..., irreps.dim) that `import_coefficients` takes to these coefficients."""
    check_coefficients(coefficients, list(_GROUPS))
    return spaces.from_coefficients(coefficients, _action(irreps, coefficients.group.symbol))


def band_of(irreps: o3.Irreps, symbol: str = "O(3)") -> groups.SampledGroup:
    present = [irrep for copies, irrep in irreps if copies]
    if not present:
        raise ValueError("The irreps are empty. Name at least one, as in o3.Irreps('0e + 1o').")
    whole = _GROUPS[symbol](max(irrep.l for irrep in present))
    return whole.limited_to([str(irrep) if symbol == "O(3)" else f"l={irrep.l}" for irrep in present])


def _action(irreps: o3.Irreps | str, symbol: str) -> spaces.Action:
    action = spaces.from_irreps(o3.Irreps(irreps), symbol)
    action.name = str(o3.Irreps(irreps))
    return action
