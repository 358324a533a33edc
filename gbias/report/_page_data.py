"""Which steps, tensors and irreps a page holds, within its budget of bytes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gbias.analysis import SECTIONS
from gbias.report._page_choices import Choice, has_figures, tensors_of, with_singles
from gbias.report._page_series import Detail, Reduction, evenly

_USUAL_DEPTHS = (1, 2, 3, 4, 6, 8, 12)
_MOST_STEPS, _STEPS_BEFORE_IRREPS = 1000, 12
_DETAILS = (Detail(4096, 8), Detail(1024, 8), Detail(256, 4), Detail(64, 4), Detail(24, 2))


def depths_of(names: Sequence[Choice]) -> list[int]:
    return sorted({*_USUAL_DEPTHS, *(seed.last.depth for choice in names for seed in choice.seeds)})


def tensor_data(
    names: Sequence[Choice], pinned: Mapping[Choice, Collection[int]], budget: float
) -> dict[str, Any]:
    """The headlines' tensors get up to a third of the budget, so that many layers do not thin them.

    The other tensors have some of their steps, so the fewest steps are those that every tensor has.
    """
    choices, sections, depths = with_singles(names), _sections(names), depths_of(names)
    leads = list(dict.fromkeys(choice.headline for choice in names))
    others = [name for name in sections if name not in leads]
    steps, found = {choice: choice.steps for choice in choices}, {}
    for tensors, share in ((leads, 1 / 3 if others else 1), (others, 1)):
        if not tensors:
            continue
        widths, lengths = [_widths(one, tensors) for one in choices], [len(steps[one]) for one in choices]
        tensors, count, detail, cost = _plan(tensors, widths, lengths, depths, share * budget)
        budget -= cost
        steps = {
            one: held for whole in names for one, held in _thinned(whole, steps, pinned[whole], count).items()
        }
        for name in tensors:
            reduction = Reduction(name, steps, depths, detail, is_marked=sections[name] != "watched")
            found[name] = {"name": name, "section": sections[name]} | reduction.data()
    return {"tensors": [found[name] for name in sections if name in found], "tensorCount": len(sections)}


def _sections(names: Sequence[Choice]) -> dict[str, str]:
    """The section of every tensor in any record, in the order of a record's table."""
    order = ("model", *SECTIONS)
    records = (record for choice in names for seed in choice.seeds for record in reversed(seed.run))
    found = {name: section for record in records for section, name, _ in tensors_of(record)}
    return dict(sorted(found.items(), key=lambda pair: order.index(pair[1])))


def _widths(choice: Choice, names: Sequence[str]) -> dict[str, int]:
    """How many irreps each of its tensors has."""
    parts = {name: part for tensors in choice.seeds[0].tensors.values() for name, part in tensors.items()}
    return {name: len(parts[name].group.irreps) for name in names if name in parts}


def _plan(
    names: list[str],
    widths: Sequence[Mapping[str, int]],
    lengths: Sequence[int],
    depths: Sequence[int],
    budget: float,
) -> tuple[list[str], int, Detail, int]:
    """The tensors, the number of steps, the detail and their cost. It drops steps first, and tensors last."""
    while True:
        for detail in _DETAILS:
            rows = [sum(detail.size(own[name], len(depths)) for name in names if name in own) for own in widths]
            count = min(int(max(budget, 0) // max(sum(rows), 1)), _MOST_STEPS)
            if count >= min(max(lengths), _STEPS_BEFORE_IRREPS):
                break
        if count >= min(max(lengths), 2) or len(names) <= 1:
            count = max(count, 2)
            return names, count, detail, sum(r * min(n, count) for r, n in zip(rows, lengths, strict=True))
        names = names[: len(names) * 9 // 10]


def _thinned(
    whole: Choice, steps: Mapping[Choice, list[int]], pinned: Collection[int], count: int
) -> dict[Choice, list[int]]:
    """Each seed keeps the steps of the mean, and its due share of those that the other seeds lack."""
    held = {whole: _spaced(whole, steps[whole], pinned, count)}
    for single in whole.singles:
        own = sorted(set(steps[single]).difference(whole.steps))
        share = max(count * len(own) // len(steps[single]), 2)
        held[single] = sorted([*held[whole], *_spaced(single, own, (), share)])
    return held


def _spaced(choice: Choice, steps: list[int], pinned: Collection[int], count: int) -> list[int]:
    """Evenly, and with the steps at which a tensor comes or goes, so that thinning hides no gap."""
    if len(steps) <= count:
        return steps
    present = [
        [{name for name, part in seed.tensors[step].items() if has_figures(part)} for seed in choice.seeds]
        for step in steps
    ]
    changes = [n for n in range(1, len(steps)) if present[n] != present[n - 1]]
    edges = evenly(sorted({steps[n - back] for n in changes for back in (0, 1)}), (count - 1) // 2)
    kept = {*edges, *set(pinned).intersection(steps[1:-1])}
    return sorted({*kept, *evenly(steps, max(count - len(kept), 2))})
