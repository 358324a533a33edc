"""escnn's groups and their elements. Its real irreps are gbias's, but for SO(2), where each is two."""

import operator
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from escnn import group as escnn_group
from escnn.group import Group, GroupElement, Representation
from numpy.typing import ArrayLike
from torch import Tensor

from gbias import groups

# By escnn's name: the constructor, and from a real irrep's id the labels of the complex ones in it.
KINDS: dict[str, tuple[Callable[[int], groups.LieGroup], Callable[..., list[str]]]] = {
    "SO(2)": (groups.so2, lambda k: [f"k={k}", f"k={-k}"] if k else ["k=0"]),
    "O(2)": (groups.o2, lambda flip, k: [f"E{k}" if k else f"A{1 + flip}"]),
    "SO(3)": (groups.so3, lambda degree: [f"l={degree}"]),
    "O(3)": (groups.o3, lambda is_odd, degree: [f"{degree}{'eo'[is_odd]}"]),
}
_sources: WeakKeyDictionary[groups.FiniteGroup, Group] = WeakKeyDictionary()


def finite_group(source: Group) -> groups.FiniteGroup:
    """With its elements in escnn's order. escnn's groups cannot be hashed."""
    group = next((group for group, known in _sources.items() if known is source), None) or _convert(source)
    _sources[group] = source
    return group


def _convert(source: Group) -> groups.FiniteGroup:
    """Reads the structure where there is one, so that large groups get the fast transforms."""
    if isinstance(source, escnn_group.CyclicGroup):
        return groups.cyclic(source.order())
    if isinstance(source, escnn_group.DihedralGroup):
        return groups.dihedral(source.rotation_order)
    if isinstance(source, escnn_group.DirectProductGroup):
        return groups.direct_product(finite_group(source.G1), finite_group(source.G2))
    return groups.from_elements(source.elements, operator.matmul, source.name)


def lie_group(source: Group, max_degree: int | None = None) -> groups.LieGroup:
    if getattr(source, "name", None) not in KINDS:
        raise ValueError(
            f"Expected escnn's {', '.join(KINDS)}, received {source!r}. For its fields, pass a FieldType."
        )
    # escnn has no public name for it. Its irreps() also lists those that were built on demand.
    return KINDS[source.name][0](source._maximum_frequency if max_degree is None else max_degree)


def band_of(representation: Representation) -> groups.SampledGroup:
    whole = lie_group(representation.group, max(irrep_id[-1] for irrep_id in representation.irreps))
    return whole.limited_to([KINDS[whole.symbol][1](*irrep_id) for irrep_id in set(representation.irreps)])


def import_rotations(elements: GroupElement | Sequence[GroupElement]) -> Tensor:
    """escnn's elements of SO(2), O(2), SO(3) or O(3) as gbias's.

    Args:
        elements: A `GroupElement`, or a list of them.

    Returns:
        Matrices (..., n, n), in double precision.

    Examples:
        >>> import torch, gbias_escnn
        >>> from escnn.group import so2_group
        >>> gbias_escnn.import_rotations(so2_group().element(torch.pi / 2)).round().int().tolist()
        [[0, -1], [1, 0]]
    """
    if isinstance(elements, list | tuple) and elements:
        return torch.stack(list(map(import_rotations, elements)))
    if not isinstance(elements, GroupElement):
        raise TypeError(f"Expected an escnn GroupElement or a list of them, received {elements!r:.60}.")
    group = lie_group(elements.group, 0)
    is_flipped, turn = elements.to("MAT") if group.symbol[0] == "O" else (0, elements.to("MAT"))
    return torch.from_numpy(np.array(turn) * (_flip(group) if is_flipped else 1))


def export_rotations(elements: Tensor | ArrayLike, group: Group) -> GroupElement | list:
    """The inverse of `import_rotations`.

    Args:
        elements: Matrices (..., n, n).
        group: The escnn group that they belong to.

    Returns:
        A `GroupElement`, or nested lists of them.

    Examples:
        >>> import torch, gbias_escnn
        >>> from escnn.group import so2_group
        >>> gbias_escnn.export_rotations([[0, -1], [1, 0]], so2_group()) == so2_group().element(torch.pi / 2)
        True
    """
    ours = lie_group(group, 0)
    matrices = ours.as_elements(elements).detach().cpu().double()
    if matrices.ndim > 2:
        return [export_rotations(matrix, group) for matrix in matrices]
    is_flipped = int(matrices.det() < 0)
    # escnn's tolerance is tighter than single precision.
    left, _, right = np.linalg.svd(matrices.numpy() * (_flip(ours) if is_flipped else 1))
    return group.element((is_flipped, left @ right) if ours.symbol[0] == "O" else left @ right, "MAT")


def _flip(group: groups.LieGroup) -> np.ndarray:
    """What escnn's flip does to the columns of a turn: it mirrors y in the plane, and inverts space."""
    return np.array([1, -1] if len(group.identity) == 2 else [-1, -1, -1])
