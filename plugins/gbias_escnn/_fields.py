"""escnn's field types as spaces."""

from collections.abc import Callable
from functools import lru_cache, partial

from escnn import group as escnn_group
from escnn.group import Group, GroupElement
from escnn.nn import FieldType

from gbias import groups, spaces
from gbias_escnn._groups import export_rotations, finite_group, lie_group
from gbias_escnn._vectors import vector_space
from gbias_steerable import on_grid


@lru_cache(maxsize=64)
def field_space(field_type: FieldType) -> spaces.Space:
    source, axes = field_type.fibergroup, field_type.gspace.dimensionality
    if not axes:
        return vector_space(field_type)
    whole: tuple[groups.SampledGroup, Callable[..., GroupElement]] | None = None
    if axes == 2 and source.continuous:
        top = max(irrep_id[-1] for irrep_id in field_type.irreps)
        whole = lie_group(source, top), partial(export_rotations, group=source)
    elif axes == 2:
        whole = finite_group(source), source.elements.__getitem__
    site = partial(vector_space, field_type)
    return on_grid(field_type, _candidates(source), field_type.gspace.basespace_action, whole, site)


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
