"""escnn's finite groups, with their elements in escnn's order."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from escnn import group as escnn_group

from gbias import groups
from gbias.groups import MAX_ENUMERATED_ORDER, group_of_table, table_from_steps, too_large_to_enumerate

# escnn's groups cannot be hashed. Each entry's value holds its escnn group, so the id stays taken.
_converted: WeakValueDictionary[int, groups.FiniteGroup] = WeakValueDictionary()


def finite_group(source: Any) -> groups.FiniteGroup:
    group = _converted.get(id(source))
    if group is None:
        group = _converted[id(source)] = _convert(source)
        group._cache["escnn"] = source
    return group


def _convert(source: Any) -> groups.FiniteGroup:
    """Reads the structure where there is one, so that large groups get the fast transforms."""
    if isinstance(source, escnn_group.CyclicGroup):
        return groups.cyclic(source.order())
    if isinstance(source, escnn_group.DihedralGroup):
        return groups.dihedral(source.rotation_order)
    if isinstance(source, escnn_group.DirectProductGroup):
        return groups.direct_product(finite_group(source.G1), finite_group(source.G2))
    elements = source.elements
    if len(elements) > MAX_ENUMERATED_ORDER:
        raise too_large_to_enumerate(source.name)
    # By ==, since the hashes of two equal rotations can differ by round-off.
    steps = np.array([[elements.index(s @ g) for g in elements] for s in source.generators])
    return group_of_table(table_from_steps(steps, elements.index(source.identity)), source.name, elements)
