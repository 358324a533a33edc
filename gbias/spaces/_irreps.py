"""Features that are laid out as irreps of O(3), as in e3nn."""

import re

import numpy as np

from gbias.common import one_of, plain_name
from gbias.groups import Compact, Irrep
from gbias.plugin import Foreign
from gbias.spaces._base import Action, Space
from gbias.spaces._fields import Fields, SplitField

MAX_SIZE = 2**24


class OnIrreps(Fields):
    _spelling: tuple[str, str] | None = None  # the irreps and the layout, as `from_irreps` takes them

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        doubt = (
            f"Two axes of {shape} fit {self.name}. Say which is meant: "
            'spaces.rearranged(space, "n m c -> n c m") for the first, or "n c m -> n c m" for the last.'
        )
        is_harmonics = shape[-1] == sum(irrep.dim for irrep in self.group.irreps)
        return doubt if is_harmonics and len(shape) > 2 and shape[-2] == shape[-1] > 3 else None


def from_irreps(irreps: str | Foreign, group: str = "O(3)", *, layout: str = "mul_ir") -> Action:
    """Features in e3nn's layout. e3nn itself is not needed.

    Args:
        irreps: e3nn `Irreps`, or their text.
        group: "O(3)", or "SO(3)", under which the two parities of a degree are one irrep.
        layout: Each entry is stored as (copies, 2l + 1) with "mul_ir", as in e3nn, and as (2l + 1, copies) with
            "ir_mul", as in cuEquivariance.

    Returns:
        The action on (batch, ..., irreps.dim).

    Examples:
        >>> from gbias import spaces
        >>> spaces.from_irreps("4x0e + 2x1o + 1e", "SO(3)").group.irreps
        (Irrep(label='l=0', dim=1, indicator=1), Irrep(label='l=1', dim=3, indicator=1))
    """
    name = {"o3": "O(3)", "so3": "SO(3)"}.get(plain_name(str(group)))
    if name is None:
        raise ValueError(f'group must be "O(3)" or "SO(3)", received {group!r}.')
    is_transposed = one_of(getattr(layout, "name", layout), ("mul_ir", "ir_mul"), "layout") == "ir_mul"
    entries = [entry for entry in map(_read_entry, str(irreps).split("+")) if entry[0]]
    size = sum(copies * (2 * degree + 1) for copies, degree, _ in entries)
    if not 0 < size <= MAX_SIZE:
        raise ValueError(
            f"The irreps {irreps} have dimension {size:,}. Expected 1 to {MAX_SIZE:,}. "
            "Use an axis of channels for further copies."
        )
    kinds = [
        (degree, f"{degree}{parity}" if name == "O(3)" else f"l={degree}") for _, degree, parity in entries
    ]
    distinct = sorted(set(kinds))
    fields, start = [], 0
    for (copies, degree, _), kind in zip(entries, kinds, strict=True):
        dim = 2 * degree + 1
        channels = start + np.arange(copies * dim).reshape(copies, dim, order="F" if is_transposed else "C")
        fields.append(SplitField(None, np.full(dim, distinct.index(kind)), np.arange(dim), channels))
        start += channels.size
    lie_group = Compact(name, [Irrep(label, 2 * degree + 1, 1) for degree, label in distinct])
    text = "+".join(f"{copies}x{degree}{parity}" for copies, degree, parity in entries)
    action = OnIrreps(lie_group, fields, (size,), f"{name} on {text}{' as ir_mul' if is_transposed else ''}")
    action._spelling = text, "ir_mul" if is_transposed else "mul_ir"
    return action


def without_parity(space: Space) -> Space:
    """Irreps of O(3) as those of SO(3). Any other space stays."""
    if not isinstance(space, OnIrreps) or space._spelling is None:
        return space
    if "without parity" not in space._cache:
        space._cache["without parity"] = from_irreps(space._spelling[0], "SO(3)", layout=space._spelling[1])
    return space._cache["without parity"]


def _read_entry(text: str) -> tuple[int, int, str]:
    match = re.fullmatch(r"\s*(?:(\d+)\s*[x×]\s*)?(\d+)\s*([eoy])\s*", text.lower())
    if match is None:
        raise ValueError(f'Cannot read the irrep {text.strip()!r}. Write irreps as in "4x0e + 2x1o".')
    degree = int(match[2])
    return int(match[1] or 1), degree, "eo"[degree % 2] if match[3] == "y" else match[3]
