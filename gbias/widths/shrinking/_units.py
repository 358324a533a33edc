"""From a trace to units, the least that can be removed, and to widths, the sets of units that are alike."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gbias.rules import Block, Field, LinearRule, RadialRule, Tie
from gbias.widths.shrinking._trace import FIXED, Layer, Trace

Mask = NDArray[np.bool_]
"""Whether each unit is kept."""

_WORK_OF_A_VALUE = 40
"""On a CPU, to write a value and read it again takes about as long as this many multiplications."""


@dataclass
class Width:
    """`places` has the layers in which its units occur, with the tensor (-1 is the output) and their kind."""

    units: list[int]
    places: frozenset[tuple[str, int, str]]
    is_needed: bool = False
    rate: float = 1.0


@dataclass
class Family:
    """Widths that are tied. At a level k, each keeps floor(k * rate) units."""

    widths: list[Width] = field(default_factory=list)

    def counts(self, level: int) -> list[int]:
        return [min(len(width.units), int(level * width.rate + 1e-9)) for width in self.widths]

    @property
    def top(self) -> int:
        return max(len(width.units) for width in self.widths)

    @property
    def bottom(self) -> int:
        return max((int(np.ceil(1 / width.rate - 1e-9)) for width in self.widths if width.is_needed), default=0)


def _components(count: int, pairs: Iterable[tuple[ArrayLike, ArrayLike]]) -> NDArray[np.int_]:
    from scipy.sparse import coo_matrix, csgraph  # Here, since it is slow to import.

    left, right = (np.concatenate(side) for side in zip(([0], [0]), *pairs, strict=True))
    return csgraph.connected_components(coo_matrix((np.ones(len(left)), (left, right)), (count, count)), False)[
        1
    ]


class Units:
    """`unit[number]` is the unit of a field. A field that follows two others has the second in `second`."""

    def __init__(
        self, trace: Trace, ties: Sequence[tuple[str, Tie]], fixed: Mapping[int, str], is_even: bool
    ) -> None:
        self.layers = trace.layers
        self.linear = {
            name: each.rule for name, each in self.layers.items() if isinstance(each.rule, LinearRule)
        }
        self._traffic = [(numbers.numpy(), values) for numbers, values in trace.traffic]
        self._blocks = [
            (*self.numbers_of(self.layers[name], block), self.layers[name].sites * block.channels.shape[1])
            for name, rule in self.linear.items()
            for block in rule.blocks
        ]
        self.addends = {
            second: first
            for second, first in trace.addends.items()
            if self.layers[first].calls == self.layers[second].calls == 1
            and self.layers[first].stage <= self.layers[second].stage
        }
        self._join(trace)
        self._fix(trace, fixed)
        self._group(ties, is_even)

    @staticmethod
    def numbers_of(layer: Layer, block: Block) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
        """Of the features, as (features, 2) and filled with FIXED, and of the outputs."""
        pairs = [([layer.numbers[label] for label in labels] + [FIXED] * 2)[:2] for labels in block.inputs]
        return np.array(pairs), np.array([layer.numbers[label] for label in block.outputs])

    def _join(self, trace: Trace) -> None:
        joined = [(a.numpy(), b.numpy()) for a, b in trace.joined]
        self._class = _components(trace.count, joined)
        parents: dict[int, list[int]] = {}
        for layer in self.layers.values():
            for fields in (*layer.rule.inputs, *layer.rule.outputs):
                for each in fields:
                    if each.follows:
                        parents[layer.numbers[each.label]] = [layer.numbers[label] for label in each.follows]
        links = (list(parents), [numbers[0] for numbers in parents.values()])
        self.unit = _components(trace.count, [*joined, links] if parents else joined)
        self.count = self.unit.max() + 1
        second = {self._class[number]: self.unit[numbers[-1]] for number, numbers in parents.items()}
        self.second = np.array([second.get(*pair) for pair in zip(self._class, self.unit, strict=True)])
        self._follows = np.isin(self._class, self._class[list(parents)])
        self._follows &= ~np.isin(
            self._class, self._class[[n for numbers in parents.values() for n in numbers]]
        )

    def _fix(self, trace: Trace, fixed: Mapping[int, str]) -> None:
        is_read = self._is_read(np.ones(trace.count, bool))
        self._is_optional = self._follows & is_read
        self.reasons: dict[int, str] = {self.unit[FIXED]: ""}
        for numbers, reason in sorted(trace.fixed, key=lambda each: bool(each[1])):
            self._is_optional &= ~np.isin(self._class, self._class[numbers.numpy()])
            for unit in np.union1d(self.unit[numbers.numpy()], self.second[numbers.numpy()]):
                self.reasons.setdefault(unit, reason)
        for numbers in trace.returned:  # Further outputs, unless they are hidden features as well
            for unit in np.setdiff1d(self.unit[numbers.numpy()], self.unit[is_read]):
                self.reasons.setdefault(unit, "")
        for channels, _ in self._traffic:
            if len(only := np.unique(self.unit[channels])) == 1:
                self.reasons.setdefault(only[0], "")
        self.reasons = {**fixed, **self.reasons}

    def _is_read(self, alive: Mask) -> Mask:
        classes = np.zeros(len(alive), bool)
        for features, outputs, _ in self._blocks:
            if alive[outputs].any():
                classes[self._class[features]] = True
        return classes[self._class]

    def _group(self, ties: Sequence[tuple[str, Tie]], is_even: bool) -> None:
        places: defaultdict[int, set[tuple[str, int, str]]] = defaultdict(set)
        self.sizes, wanted = np.zeros(self.count, int), defaultdict(list)
        for name, layer in self.layers.items():
            for port, fields in [*enumerate(layer.rule.inputs), *((-1, each) for each in layer.rule.outputs)]:
                for each in fields:
                    unit = self.unit[number := layer.numbers[each.label]]
                    if not self._follows[number]:
                        places[unit].add((name, port, each.kind))
                        self.sizes[unit] = max(self.sizes[unit], each.size)
                        if each.is_needed:
                            wanted[name, port, each.kind].append(unit)
        # Of a tensor's scalars, those that are no gates.
        needed = {min(units, key=lambda unit: self.sizes[unit]) for units in wanted.values()}
        alike = defaultdict(list)
        for unit, found in places.items():
            alike[frozenset(found), unit in self.reasons].append(unit)
        widths = [Width(units, found, bool(needed & set(units))) for (found, _), units in alike.items()]
        sets = [(members, tie) for prefix, tie in ties for members in self._tied(widths, prefix, tie)]
        links = [(members[:1] * len(members), members) for members, _ in sets]
        equal = {member for members, tie in sets if tie.is_equal for member in members}
        families: defaultdict[int, Family] = defaultdict(Family)
        for width, family in zip(widths, _components(max(len(widths), 1), links), strict=False):
            families[family].widths.append(width)
        self.families = []
        for family in families.values():
            reasons = [self.reasons[w.units[0]] for w in family.widths if w.units[0] in self.reasons]
            if reasons:
                self.reasons |= {u: reasons[0] for width in family.widths for u in width.units}
            else:
                self.families.append(family)
        if is_even and self.families:
            self.families = [Family([width for family in self.families for width in family.widths])]
        self.widths = [width for family in self.families for width in family.widths]
        counted = {widths[member].units[0] for member in equal}
        for family in self.families:
            for width in family.widths:
                width.rate = 1.0 if width.units[0] in counted else len(width.units) / family.top
                width.is_needed |= is_even or width.units[0] in counted
        self.is_free = np.isin(np.arange(self.count), [u for width in self.widths for u in width.units])
        self.sizes *= self.is_free

    def _tied(self, widths: list[Width], prefix: str, tie: Tie) -> list[list[int]]:
        """Sets of widths, by their places in the list.

        Channels that are fixed beside free ones do not count.
        """
        sets: defaultdict[str, list[int]] = defaultdict(list)
        for names, port in ((tie.inputs, 0), (tie.outputs, -1)):
            for name in names:
                here, full_name = defaultdict(list), ".".join(filter(None, (prefix, name)))
                for index, width in enumerate(widths):
                    for kind in {place[2] for place in width.places if place[:2] == (full_name, port)}:
                        here[kind].append(index)
                for kind, members in here.items():
                    free = [index for index in members if widths[index].units[0] not in self.reasons]
                    sets[kind if tie.by_kind else ""] += free or members
        return list(sets.values())

    def keep_every_tensor(self, worth: NDArray[np.float64]) -> None:
        """Of the widths that make up a tensor, the one that is worth most must not vanish."""
        for numbers, _ in self._traffic:
            units = np.unique(self.unit[numbers])
            inside = [width for width in self.widths if width.units[0] in units]
            if inside and self.is_free[units].all() and not any(width.is_needed for width in inside):
                max(inside, key=lambda width: worth[width.units].sum()).is_needed = True

    def alive(self, mask: Mask) -> Mask:
        """For each field's number."""
        alive = mask[self.unit] & mask[self.second]
        return alive & (self._is_read(alive) | ~self._is_optional)

    def kept(self, mask: Mask) -> dict[str, set[Hashable]]:
        alive = self.alive(mask)
        return {
            name: {label for label, number in layer.numbers.items() if alive[number]}
            for name, layer in self.layers.items()
        }

    def share(self, mask: Mask) -> float:
        """Of the channels that could be removed."""
        return float(self.sizes[mask].sum() / self.sizes.sum())

    def cost(self, mask: Mask) -> NDArray[np.float64]:
        """An estimate of the work of one run, and the numbers of weights and of channels."""
        alive = self.alive(mask)
        work = _WORK_OF_A_VALUE * sum(
            values * np.count_nonzero(alive[numbers]) for numbers, values in self._traffic
        )
        total = 1
        for features, outputs, rows in self._blocks:
            weights = np.count_nonzero(alive[features].all(1)) * np.count_nonzero(alive[outputs])
            work, total = work + rows * weights, total + weights
        return np.array([work, total, self.sizes[mask].sum()])

    def counts(self, mask: Mask) -> dict[str, dict[str, int]]:
        """The fields of each kind that are left in each layer that sets a width, where one can change."""
        alive, found = self.alive(mask), {}
        for name, layer in self.layers.items():
            before, after = (
                [(f.kind, f.size) for f in ports[0]] for ports in (layer.rule.inputs, layer.rule.outputs)
            )
            fields = [(each.kind, layer.numbers[each.label]) for each in layer.rule.outputs[0]]
            is_free = any(self.is_free[self.unit[number]] and not self._follows[number] for _, number in fields)
            if is_free and (name in self.linear or (before != after and not layer.rule.outputs[1:])):
                found[name] = dict(Counter(kind for kind, number in fields if alive[number]))
        return found

    def radial_sources(self) -> dict[str, str]:
        """For each map that takes its weights from another, that one."""

        def classes(name: str, fields: Sequence[Field]) -> list[int]:
            return self._class[self.layers[name].channels(fields)].tolist()

        return {
            name: source
            for name, rule in self.linear.items()
            if isinstance(rule, RadialRule)
            for source, other in self.linear.items()
            if len(other.blocks) == 1 and classes(source, other.outputs[0]) == classes(name, rule.inputs[-1])
        }

    def unchanged(self) -> dict[str, str]:
        """The linear maps whose outputs are hidden and must keep their width, each with the reason."""
        found = {}
        for name, rule in self.linear.items():
            units = (self.unit[self.layers[name].numbers[each.label]] for each in rule.outputs[0])
            if reason := next(filter(None, map(self.reasons.get, units)), None):
                found[name] = reason
        return found
