"""A group that is limited to some of its irreps."""

import numbers
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from gbias._checks import plain_name
from gbias._tensors import Constant
from gbias.groups._sampled import Family, Group, Irrep, SampledGroup

_LABELS_SHOWN = 6


class Band(SampledGroup):
    """`_members` has, for each family of the whole group that is used, the members that are kept."""

    def __init__(self, whole: SampledGroup, kept: Int[np.ndarray, " irreps"], name: str) -> None:
        self._whole, self._kept, self.order, self.name = whole, kept, whole.order, name
        families = np.searchsorted(whole._starts, kept, side="right") - 1
        self._members = {f: kept[families == f] - whole._starts[f] for f in np.unique(families).tolist()}

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return self._whole.grid_shape

    @cached_property
    def irreps(self) -> tuple[Irrep, ...]:
        return tuple(self._whole.irreps[index] for index in self._kept)

    @cached_property
    def _families(self) -> list[Family]:
        families = self._whole._families
        return [Family(families[f].dim, families[f].indicators[kept]) for f, kept in self._members.items()]

    @property
    def _symbol(self) -> str:
        return self._whole._symbol

    @property
    def _weights(self) -> Constant | None:
        return self._whole._weights

    def __getattr__(self, name: str) -> Any:
        """The elements, and all that is said about them, are the whole group's."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def limit(group: SampledGroup, irreps: Sequence[Any]) -> SampledGroup:
    kept = np.unique(find_irreps(group, _flattened(irreps)))
    if not len(kept):
        raise ValueError(f"Name at least one irrep of {group.name}. Its labels are {_listed(group.irreps)}.")
    if len(kept) == len(group.irreps):
        return group
    shown = f"{len(kept):,} irreps" if len(kept) > _LABELS_SHOWN else _listed([group.irreps[i] for i in kept])
    name = f"{group._symbol} limited to {shown}"
    return Band(group._whole, group._kept[kept], name) if isinstance(group, Band) else Band(group, kept, name)


def check_same_band(received: SampledGroup, expected: SampledGroup) -> None:
    """Coefficients do not depend on the grid, so two groups that differ only in that can share them."""
    if received is expected:
        return
    one, other = ((g._symbol, g.order, [irrep.label for irrep in g.irreps]) for g in (received, expected))
    if one != other:
        raise ValueError(
            f"Expected coefficients on {expected.name}, received those on {received.name}. "
            "fourier.from_blocks makes them from a dict of the blocks that the two share."
        )


def find_irreps(group: Group, names: Iterable[Any]) -> list[int]:
    """Their positions in `group.irreps`."""
    positions = {plain_name(irrep.label): index for index, irrep in enumerate(group.irreps)}
    for label, index in list(positions.items()):
        if label[1:2] == "=":
            positions.setdefault(label[2:], index)
    found = []
    for name in names:
        spelling = plain_name(_spelled(name))
        if spelling not in positions:
            raise ValueError(
                f"{group.name} has no irrep {_spelled(name)!r}. Its labels are {_listed(group.irreps)}."
            )
        found.append(positions[spelling])
    return found


def _flattened(names: Any) -> list[Any]:
    if hasattr(names, "tolist"):
        names = names.tolist()
    # By the exact type for tuples, since e3nn's Irrep is one.
    is_many = isinstance(names, Iterable) and (type(names) is tuple or not isinstance(names, str | tuple))
    return [name for part in names for name in _flattened(part)] if is_many else [names]


def _spelled(name: Any) -> str:
    if isinstance(name, numbers.Real) and (2.0 * float(name)).is_integer():
        return str(Fraction(float(name)))
    return str(getattr(name, "label", name))


def _listed(irreps: Sequence[Irrep]) -> str:
    labels = [irrep.label for irrep in irreps]
    return ", ".join(
        labels if len(labels) <= 2 * _LABELS_SHOWN else [*labels[:_LABELS_SHOWN], "...", labels[-1]]
    )
