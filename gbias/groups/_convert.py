from typing import Any

from gbias.groups._base import FiniteGroup
from gbias.plugin import _first_answer


def as_group(value: Any) -> FiniteGroup:
    """A gbias group as it is, or a framework's finite group with its elements in their own order."""
    group = value if isinstance(value, FiniteGroup) else _first_answer("as_group", value)
    if group is None:
        raise TypeError(
            "Expected a finite group, such as groups.dihedral(4), groups.from_table(table) or an escnn "
            f"group, received {type(value).__name__}."
        )
    return group
