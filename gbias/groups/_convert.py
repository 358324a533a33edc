from typing import Any

from gbias.groups._base import FiniteGroup
from gbias.groups._sampled import SampledGroup
from gbias.plugin import _first_answer


def as_group(value: Any) -> SampledGroup:
    """A gbias group as it is, a group's name, or a framework's group, whose elements keep their order."""
    group = find_group(value)
    if group is None:
        raise TypeError(
            "Expected a finite group or a band-limited one, such as groups.dihedral(4), groups.so3(8), "
            f"groups.from_table(table) or an escnn group, received {type(value).__name__}."
        )
    return group


def as_finite_group(value: Any, purpose: str) -> FiniteGroup:
    group = as_group(value)
    if not isinstance(group, FiniteGroup):
        raise ValueError(f"{purpose} needs a finite group with all its irreps, received {group.name}.")
    return group


def find_group(value: Any) -> SampledGroup | None:
    if isinstance(value, str):
        from gbias.groups._names import from_name  # Here, since it builds groups that convert their factors.

        return from_name(value)
    return value if isinstance(value, SampledGroup) else _first_answer("as_group", value)
