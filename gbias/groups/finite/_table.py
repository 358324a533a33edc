"""A user's multiplication table: its labels, and whether it is a group."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from gbias.groups._limits import MAX_ENUMERATED_ORDER, too_large_to_enumerate
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._enumerated import group_of_table
from gbias.groups.finite._words import greedy_generators, reachable, table_from_steps

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

_IDENTITY_NAMES = {"e", "1", "id", "identity", "()"}


def from_table(
    table: torch.Tensor | np.ndarray | Collection[Iterable[Hashable]],
    *,
    labels: Iterable[Hashable] | None = None,
) -> FiniteGroup:
    """The group with a given multiplication table.

    Args:
        table: (order, order), with the product ab in row a and column b. Entries are 0-based indices, 1-based
            ones as GAP prints them, or any other labels.
        labels: The rows' labels in order. By default they are read from the identity's row.

    Returns:
        A group whose element i is row i. Its irreps are labelled by dimension and a letter, such as "2a", or by
        frequency if it is abelian.

    Examples:
        >>> from gbias import groups
        >>> group = groups.from_table([["e", "a"], ["a", "e"]], labels=["a", "e"])
        >>> group.elements, group.identity
        (('a', 'e'), 1)
    """
    codes, found = _encode(table)
    names = _row_labels(codes, found) if labels is None else [_clean(label) for label in _listed(labels)]
    position = {name: index for index, name in enumerate(names)}
    if len(position) != len(codes) or len(names) != len(codes):
        raise ValueError(f"labels must name the table's {len(codes)} rows, each once, received {names!r}.")
    for code, label in enumerate(found):
        if label not in position:
            a, b = np.argwhere(codes == code)[0]
            raise ValueError(
                f"The table is not a group: it is not closed. {names[a]!r} * {names[b]!r} = {label!r}, "
                "which has no row. Correct that entry."
            )
    indices = np.array([position[label] for label in found], dtype=np.int32)[codes]
    _check_group_axioms(indices, names)
    return group_of_table(indices, "table group", names)


def from_elements(elements: Sequence[T], multiply: Callable[[T, T], T], name: str = "group") -> FiniteGroup:
    """The group of any objects that you can multiply.

    Args:
        elements: All of the group's elements. They are compared by ==, and never hashed.
        multiply: Takes a and b to their product ab.
        name: What the group prints as.

    Returns:
        A group with the elements in the given order.

    Examples:
        >>> from gbias import groups
        >>> groups.from_elements([1, 3, 5, 7], lambda a, b: a * b % 8, "units modulo 8")
        units modulo 8 (order 4)
    """
    elements = list(elements)
    if len(elements) > MAX_ENUMERATED_ORDER:
        raise too_large_to_enumerate(name)

    def row(a: T) -> list[int]:
        products = [multiply(a, b) for b in elements]
        try:
            found = list(map(elements.index, products))
        except ValueError:
            found = []
        if len(set(found)) < len(elements):
            raise ValueError(f"{name} is not a group: the products with {a!r} are not its elements, each once.")
        return found

    # Only the generators' rows are multiplied out.
    identity = next((index for index, a in enumerate(elements) if multiply(a, a) == a), None)
    if identity is None:
        raise ValueError(f"{name} is not a group: it has no identity.")
    steps = np.array([row(elements[identity])])
    while len(missing := np.setdiff1d(range(len(elements)), reachable(steps, identity))):
        steps = np.vstack([steps, row(elements[missing[0]])])
        if steps[-1, identity] != missing[0]:
            raise ValueError(f"{name} is not a group: it has no identity.")
    table = table_from_steps(steps, identity)
    _check_group_axioms(table, cast(list[Hashable], elements))
    return group_of_table(table, name, cast(list[Hashable], elements))


def _listed(values: Iterable[object]) -> list[object]:
    if hasattr(values, "tolist"):
        return values.tolist()
    return np.asarray(values).tolist() if hasattr(values, "__array__") else list(values)


def _clean(label: object) -> Hashable:
    """One spelling for 3, 3.0, " 3" and tensor(3), as readers of files and arrays return them."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple):
        return tuple(map(_clean, label))
    if isinstance(label, str):
        label = label.strip()
        return int(float(label)) if re.fullmatch(r"[+-]?\d{1,15}(\.0*)?", label) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _encode(
    table: torch.Tensor | np.ndarray | Collection[Iterable[Hashable]],
) -> tuple[np.ndarray, list[Hashable]]:
    """The table as indices into the list of its distinct labels."""
    if isinstance(table, str | bytes) or not hasattr(table, "__len__"):
        raise TypeError(
            f"table must be a square array or a list of rows, received {type(table).__name__}. "
            "Read text with json.loads (GAP's brackets) or numpy.loadtxt first."
        )
    if len(table) > MAX_ENUMERATED_ORDER:
        raise too_large_to_enumerate(f"A table of {len(table):,} rows")
    rows = _listed(table)
    if not rows:
        raise ValueError("The table is empty, and a group has at least one element.")
    code_of: dict[Hashable, int] = {}
    codes = np.empty((len(rows), len(rows)), dtype=np.int32)
    for index, row in enumerate(rows):
        cells = _listed(row) if isinstance(row, Iterable) else [row]
        if len(cells) != len(rows):
            raise ValueError(
                f"The table must be square: expected {len(rows)} entries in row {index}, "
                f"received {len(cells)}. Leave out any header, and pass it as labels=."
            )
        codes[index] = [
            code_of.setdefault(cell if type(cell) is int else _clean(cell), len(code_of)) for cell in cells
        ]
    if any(isinstance(label, float) and not math.isfinite(label) for label in code_of):
        raise ValueError("The table has NaN or infinite entries, as empty cells of a file give. Fill them in.")
    return codes, list(code_of)


def _row_labels(codes: np.ndarray, found: list[Hashable]) -> list[Hashable]:
    order = len(codes)
    for first in (0, 1):
        if all(label in range(first, first + order) for label in found):
            return list(range(first, first + order))
    # The identity's row and column both list the elements in order. So do those of any central element,
    # under another naming of the same rows, which changes no spectrum.
    candidates = {
        row: [found[code] for code in codes[row]]
        for row in np.flatnonzero((codes == codes.T).all(axis=1))
        if len(set(codes[row])) == order
    }
    named = {row: names for row, names in candidates.items() if str(names[row]).lower() in _IDENTITY_NAMES}
    in_order = sorted(found, key=_natural_key)
    if 0 not in named and in_order in candidates.values():
        return in_order
    candidates = named or candidates
    if 0 in candidates or len(candidates) == 1:
        return next(iter(candidates.values()))
    cause = (
        f"{len(candidates)} of its rows could be the identity's"
        if candidates
        else "no row lists every label once and equals its own column, as a group's identity does"
    )
    raise ValueError(f"The table does not show which row is which label: {cause}. Pass the order as labels=.")


def _natural_key(label: Hashable) -> list[int | str]:
    """Sorts g2 before g10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(label)))]


def _check_group_axioms(table: np.ndarray, names: list[Hashable]) -> None:
    # Light's test: it is enough to try generators in the middle. In a Latin square each one that passes
    # doubles their span, and any other table fails below.
    for b in itertools.islice(greedy_generators(table), len(table).bit_length() + 1):
        left, right = table[table[:, b]], table[:, table[b]]
        if (left != right).any():
            a, c = np.unravel_index((left != right).argmax(), table.shape)
            x, y, z = (repr(names[index]) for index in (a, b, c))
            raise ValueError(
                f"The table is not a group: it is not associative at the triple ({x}, {y}, {z}). "
                f"({x} * {y}) * {z} = {names[left[a, c]]!r}, but {x} * ({y} * {z}) = {names[right[a, c]]!r}. "
                "Correct the entries or, if the rows stand in another order, pass it as labels=."
            )
    for kind, lines in (("row", table), ("column", table.T)):
        repeats = np.flatnonzero((np.sort(lines, axis=1) != np.arange(len(table))).any(axis=1))
        if len(repeats):
            name = names[repeats[0]]
            raise ValueError(
                f"The table is not a group: the {kind} of {name!r} repeats an entry, so there is no identity "
                f"or {name!r} has no inverse. Correct that {kind}."
            )
