"""gbias's adapter for e2cnn."""

import itertools
import math
from functools import lru_cache, partial

import numpy as np
from e2cnn import group, gspaces, nn
from e2cnn.nn.modules.r2_conv.basisexpansion import BasisExpansion
from torch import Tensor

from gbias import groups, spaces
from gbias_steerable import GroupElement, SteerablePlugin, on_grid

__all__: list[str] = []


class E2cnnPlugin(SteerablePlugin):
    """Reads e2cnn's groups, field types, tensors and modules. gbias loads it by itself."""

    nn, basis = nn, BasisExpansion

    def as_group(self, value: object) -> groups.SampledGroup | None:
        return _group(value) if isinstance(value, group.Group) else None

    def as_space(self, value: object) -> spaces.Space | None:
        if not isinstance(value, nn.FieldType):
            return None
        return _field_space(value, getattr(value.gspace, "axis", None))


def _group(source: group.Group, max_degree: int | None = None) -> groups.SampledGroup:
    if source.continuous:
        build = groups.o2 if isinstance(source, group.O2) else groups.so2
        return build(source._maximum_frequency if max_degree is None else max_degree)
    is_dihedral = isinstance(source, group.DihedralGroup)
    return groups.dihedral(source.rotation_order) if is_dihedral else groups.cyclic(source.order())


@lru_cache(maxsize=64)
def _field_space(field_type: nn.FieldType, axis: float | None) -> spaces.Space:
    """e2cnn takes types that differ in their mirror's axis for equal, so the cache needs that too."""
    source, move = field_type.fibergroup, partial(_move, field_type.gspace)
    if not source.continuous:
        return on_grid(field_type, source.elements, move, (_group(source), source.elements.__getitem__))
    has_mirror, angles = isinstance(source, group.O2), np.radians(np.arange(360)).tolist()

    def element_of(matrix: Tensor) -> GroupElement:
        angle = math.atan2(matrix[1, 0], matrix[0, 0])
        return (int(matrix.det() < 0), angle) if has_mirror else angle

    top = max(source.irreps[name].attributes["frequency"] for name in field_type.irreps)
    candidates = list(itertools.product((0, 1), angles)) if has_mirror else angles
    return on_grid(field_type, candidates, move, (_group(source, top), element_of))


def _move(gspace: gspaces.GSpace, element: GroupElement) -> np.ndarray:
    """On (x, y): a mirror in the gspace's axis, if there is one, and then a turn."""
    if isinstance(gspace, gspaces.Flip2dOnR2):
        element = (element, 0)
    (flip, turn), source = element if isinstance(element, tuple) else (0, element), gspace.fibergroup
    angle = (
        turn if source.continuous else 2 * math.pi * turn / getattr(source, "rotation_order", source.order())
    )
    angle += 2 * gspace.axis if flip else 0
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * [
        1,
        (-1) ** flip,
    ]
