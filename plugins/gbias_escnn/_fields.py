"""escnn's field types as spaces."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from escnn import group as escnn_group
from escnn.group import Group, GroupElement
from escnn.nn import FieldType

from gbias import groups, spaces
from gbias_escnn._groups import export_rotations, finite_group, lie_group
from gbias_escnn._vectors import channels_of, vector_space


@lru_cache(maxsize=64)
def field_space(field_type: FieldType) -> spaces.Space:
    """On a grid, under translations and those elements that keep it. The others would interpolate."""
    if not (axes := field_type.gspace.dimensionality):
        return vector_space(field_type)
    source, channels, move = field_type.fibergroup, channels_of(field_type), partial(_move, field_type)
    candidates = _candidates(source)
    exact = [g for g in candidates if np.abs((matrix := move(g)) - matrix.round()).max() < 1e-6]
    notes = []
    if source.continuous or len(exact) < len(candidates):
        notes.append(
            f"Only {len(exact)} elements of {source.name} keep the grid, so that exact subgroup is used."
            + " spaces.disc(field_type) takes the whole group." * (axes == 2)
        )
    whole: tuple[groups.SampledGroup, Callable[..., GroupElement]] | None = None
    if axes == 2 and source.continuous:
        top = max(irrep_id[-1] for representation in channels for irrep_id in representation.irreps)
        whole = lie_group(source, top), partial(export_rotations, group=source)
    elif axes == 2:
        whole = finite_group(source), source.elements.__getitem__
    return spaces.grid(exact, move, list(channels.items()), notes=notes, whole=whole)


def _move(field_type: FieldType, element: GroupElement) -> np.ndarray:
    # escnn's axes are (x, y, z) with y and z pointing up. An array's are (-z, -y, x).
    to_array = np.diag([1.0, -1.0, -1.0][: field_type.gspace.dimensionality])[::-1]
    return to_array @ field_type.gspace.basespace_action(element) @ to_array.T


def _candidates(source: Group) -> list[GroupElement]:
    """Elements among which the grid's exact symmetries are sought."""
    if not source.continuous:
        return list(source.elements)
    if isinstance(source, escnn_group.SO2 | escnn_group.O2):
        return source.grid(N=360, type="regular")  # a mirror's axis may be given at any whole degree
    if isinstance(source, escnn_group.SO3 | escnn_group.O3):
        return source.grid("cube")
    if isinstance(source, escnn_group.DirectProductGroup):
        return [source.pair_elements(a, b) for a in _candidates(source.G1) for b in _candidates(source.G2)]
    raise ValueError(f"gbias does not know which elements of {source.name} are exact on a grid. Pass space=.")
