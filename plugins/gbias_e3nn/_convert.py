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
    """Rotations and reflections from e3nn's frame, whose (x, y, z) is gbias's (y, z, x).

    Args:
        matrices: (..., 3, 3), as `D_from_matrix` takes them.

    Returns:
        Elements (..., 3, 3) of `groups.o3` or `groups.so3`.

    Examples:
        >>> import torch, gbias_e3nn
        >>> gbias_e3nn.import_rotations(torch.tensor([-1.0, 1, -1]).diag()).diagonal()  # about e3nn's y
        tensor([-1., -1.,  1.])
    """
    return groups.o3(0).as_elements(matrices).roll((1, 1), dims=(-2, -1))


def export_rotations(elements: Tensor | ArrayLike) -> Tensor:
    """The inverse of `import_rotations`.

    Args:
        elements: (..., 3, 3), of `groups.o3` or `groups.so3`.

    Returns:
        The matrices for which `D_from_matrix` gives `irrep.matrices(elements)`.

    Examples:
        >>> import torch, gbias_e3nn
        >>> gbias_e3nn.export_rotations(torch.tensor([-1.0, -1, 1]).diag()).diagonal()  # about gbias's z
        tensor([-1.,  1., -1.])
    """
    return groups.o3(0).as_elements(elements).roll((-1, -1), dims=(-2, -1))


def import_coefficients(
    features: Tensor | ArrayLike, irreps: o3.Irreps | str, group: str = "O(3)"
) -> Coefficients:
    """The signal on the group that transforms as e3nn's features do, and has their spectrum.

    Args:
        features: (..., irreps.dim), with at most 2l + 1 copies of an irrep.
        irreps: Their `Irreps`, or the text of those.
        group: "O(3)", or "SO(3)" to leave out the parity.

    Returns:
        The signal's Fourier coefficients.

    Examples:
        >>> import torch, gbias_e3nn
        >>> gbias_e3nn.import_coefficients(torch.ones(7), "0e + 2x1o")["1o"].shape
        torch.Size([3, 3])
    """
    symbol = {"o3": "O(3)", "so3": "SO(3)"}.get(re.sub(r"[\W_]", "", str(group)).lower())
    if symbol is None:
        raise ValueError(f"group must be one of 'O(3)', 'SO(3)', received {group!r}.")
    band = band_of(o3.Irreps(irreps), symbol)
    return spaces.to_coefficients(features, _action(irreps, symbol), band)


def export_coefficients(coefficients: Coefficients, irreps: o3.Irreps | str) -> Tensor:
    """The inverse of `import_coefficients`.

    Args:
        coefficients: On O(3) or SO(3). Energy that the features cannot hold is refused.
        irreps: The features' `Irreps`, or the text of those.

    Returns:
        Features (..., irreps.dim).

    Examples:
        >>> import torch, gbias_e3nn
        >>> coefficients = gbias_e3nn.import_coefficients(torch.tensor([1.0, 2, 3]), "1o")
        >>> gbias_e3nn.export_coefficients(coefficients, "1o").round()
        tensor([1., 2., 3.])
    """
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
