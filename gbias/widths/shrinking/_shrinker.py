"""The steps of shrinking one model: find its units, order them, and build and refit it at any size."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn
from tqdm.auto import tqdm

from gbias.plugin import first_answer, plugins_for
from gbias.rules import LinearRule, Rule, Tie
from gbias.widths.shrinking._distil import distil
from gbias.widths.shrinking._moments import measure
from gbias.widths.shrinking._plain import plain_rule, plain_ties
from gbias.widths.shrinking._refit import refit, stages
from gbias.widths.shrinking._running import Task, copy_of, is_plain_module, refresh
from gbias.widths.shrinking._select import calibrated, removals
from gbias.widths.shrinking._trace import Trace
from gbias.widths.shrinking._units import Mask, Units

MAX_FEATURES = 12_000
"""Of one block of a linear map. Their second moment takes 1.2 GB."""

OwnRules = Mapping[type[nn.Module], Callable[[nn.Module], Rule]]


class Shrinker:
    """A size is a number of steps of removal, from 0 for the whole model to `smallest`.

    `prices` weigh the work, the weights and the channels. `judged` gives the large model's numbers whose error
    counts, on a little data. The layers' losses are compared on them, with `likely_share` of each width kept.
    """

    def __init__(
        self,
        task: Task,
        *,
        rules: OwnRules | None = None,
        ties: Sequence[Tie] = (),
        is_even: bool = False,
        prices: Sequence[float] = (1, 0, 0),
        likely_share: float = 0.5,
        judged: Callable[[], torch.Tensor] | None = None,
        progress: bool | None = None,
    ) -> None:
        self.task, self._own_rules, self._progress = task, rules or {}, progress
        self._trace = Trace(task.model, self._rules_of(task.model))
        self._trace.follow(partial(task.run, task.model, task.batches[0]))
        modules = dict(task.model.named_modules())
        self._plugins = plugins_for(modules.values())
        all_ties = [("", tie) for tie in ties]
        for name, module in modules.items():
            found = [tie for plugin in self._plugins for tie in plugin.ties(module)]
            all_ties += [(name, tie) for tie in (*plain_ties(module), *found)]
        self.units = self._checked(Units(self._trace, all_ties, {}, is_even))
        if fixed := self._unbuildable(all_ties):
            self.units = self._checked(Units(self._trace, all_ties, fixed, is_even))
        with self.bar("measuring", len(task.batches)) as bar:
            moments, self._samples = measure(task, self.units.linear, self.units.addends, bar.update)
        for name, rule in self.units.linear.items():
            for block, each in zip(rule.blocks, moments[name], strict=True):
                read = self.units.unit[self.units.numbers_of(self.units.layers[name], block)[0][:, 0]]
                if 0 < each.rows <= (count := len(set(read[self.units.is_free[read]]))):
                    raise ValueError(
                        f"Too few samples: {name!r} reads {count:,} units, and the inputs that are "
                        "not held out "
                        f"give it {each.rows:,} rows. Pass at least {2 * count // each.rows} times as many."
                    )
        self._steps = removals(self.units, moments, prices)
        moments = calibrated(self.units, moments, self._even_mask(likely_share), judged or self._first_outputs)
        self._steps = removals(self.units, moments, prices)
        self.smallest = len(self._steps)

    def _even_mask(self, share: float) -> Mask:
        """Keeps in each width the units that would go last."""
        mask, order = np.ones(self.units.count, bool), [unit for step in self._steps for unit in step]
        for width in self.units.widths:
            own = np.array(order)[np.isin(order, width.units)]
            mask[own[: math.ceil((1 - share) * len(width.units))]] = False
        return mask

    def _first_outputs(self) -> torch.Tensor:
        return torch.cat(
            [self.task.run(self.task.model, x)[0][-1].detach().flatten() for x in self.task.batches[:4]]
        )

    def bar(self, title: str, total: int) -> tqdm:
        """With `progress` None it appears after a second."""
        is_off, delay = None if self._progress is None else not self._progress, 0 if self._progress else 1
        return tqdm(desc=f"gbias: {title}", total=total, leave=False, disable=is_off, delay=delay)

    def _rules_of(self, model: nn.Module) -> dict[str, Rule]:
        """A layer that shares a parameter, or whose weights are computed, cannot be rebuilt by itself."""
        owners = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
        found: dict[str, Rule] = {}
        inside: tuple[str, ...] = ()
        for name, module in model.named_modules():
            if not name or name.startswith(inside) or not is_plain_module(module):
                continue
            own = self._own_rules.get(type(module))
            rule = own(module) if own else first_answer("rule", module) or plain_rule(module)
            if rule is None or any(owners[id(each)] > 1 for each in module.parameters()):
                continue
            if not isinstance(rule, LinearRule) or all(len(b.inputs) <= MAX_FEATURES for b in rule.blocks):
                found[name], inside = rule, (*inside, f"{name}.")
        return found

    def _checked(self, units: Units) -> Units:
        if not units.families:
            reasons = [f"In {name!r}, {reason}." for name, reason in list(units.unchanged().items())[:3]]
            raise ValueError(
                "Nothing in this model can be narrowed. That takes two linear maps that have rules, with only "
                f"layers that have rules between them. {' '.join(reasons)} rules= adds one for a "
                "layer of your own."
            )
        return units

    def _unbuildable(self, ties: Sequence[tuple[str, Tie]]) -> dict[int, str]:
        """The units without which the model fails, as it does if its forward has a width written out."""
        shapes = [y.shape for y in self.task.run(self.task.model, self.task.batches[0])[0]]

        def search(families: list) -> dict[int, str]:
            mask = np.ones(self.units.count, bool)
            for family in families:
                for width, count in zip(family.widths, family.counts(family.top // 2), strict=True):
                    mask[width.units[max(count, 1) :]] = False
            try:
                if shapes == [y.shape for y in self.task.run(self._built(mask), self.task.batches[0])[0]]:
                    return {}
                failure = "the output changes its shape"
            except Exception as error:  # It is the user's code, which may raise anything.
                last_line = str(error).strip().rpartition("\n")[2]
                failure = f"{type(error).__name__}: {last_line:.120}"
            if families[1:]:
                return search(families[: len(families) // 2]) | search(families[len(families) // 2 :])
            reason = f"forward relies on this width ({failure})"
            return {unit: reason for width in families[0].widths for unit in width.units}

        return search(Units(self._trace, ties, {}, is_even=False).families)

    def mask(self, size: int) -> Mask:
        mask = np.ones(self.units.count, bool)
        mask[[unit for step in self._steps[:size] for unit in step]] = False
        return mask

    def share(self, size: int) -> float:
        """Of the hidden channels."""
        return self.units.share(self.mask(size))

    def work(self, size: int) -> float:
        """The estimated share of the work."""
        return float(self.units.cost(self.mask(size))[0] / self.units.cost(self.mask(0))[0])

    def first(self, figure: Callable[[int], float], most: float) -> int:
        """The largest model whose share or work is no more than `most`, or else the smallest."""
        return bisect.bisect_left(range(self.smallest), True, key=lambda size: figure(size) <= most + 1e-12)

    def _built(self, mask: Mask) -> nn.Module:
        small, kept, alive = copy_of(self.task.model), self.units.kept(mask), self.units.alive(mask)
        new = {
            id(small.get_submodule(name)): layer.rule.narrowed(kept[name])
            for name, layer in self.units.layers.items()
            if len(kept[name]) < len(layer.numbers)
        }
        for name, module in list(small.named_modules(remove_duplicate=False)):
            if id(module) in new:
                parent, _, child = name.rpartition(".")
                setattr(small.get_submodule(parent), child, new[id(module)])
        for name, borders in self._trace.borders.items():
            inputs, outputs = (
                None if each is None else torch.from_numpy(alive[each.numpy()]) for each in borders
            )
            for plugin in self._plugins:
                plugin.update_widths(small.get_submodule(name), inputs, outputs)
        refresh(small)
        return small

    def sliced(self, size: int) -> nn.Module:
        """With the large model's weights in the units that stay."""
        return self._built(self.mask(size))

    def refit(self, small: nn.Module, size: int) -> None:
        with self.bar("refitting", len(stages(self.units))) as bar:
            refit(self.task, self.units, small, self.units.kept(self.mask(size)), self._samples, bar.update)

    def distil(self, small: nn.Module, loss: Callable[[int], torch.Tensor], steps: int, rate: float) -> None:
        rules = {name: rule for name, rule in self._rules_of(small).items() if name in self.units.layers}
        with self.bar("distilling", steps) as bar:
            distil(small, rules, loss, steps, rate, bar.update)

    def fast_enough(self, target: float, speedup_at: Callable[[int], float]) -> int:
        """The largest model that was timed at the target or above, or else the smallest.

        Time is taken to be a fixed part and a part that follows the estimated work, between the two nearest
        trials.
        """
        slow, fast = (0, 1.0), None
        size = self.first(self.work, 0.8 / target)
        for _ in range(7):
            speedup = speedup_at(size)
            if speedup >= 1.04 * target:  # A margin, since the final timing is another one.
                fast = size, speedup
            else:
                slow = size, speedup
            if slow[0] == self.smallest or (fast and (fast[1] < 1.12 * target or fast[0] - slow[0] < 2)):
                break
            (a, at_a), (b, at_b) = slow, fast or (0, 1.0)
            slope = (1 / at_a - 1 / at_b) / (self.work(a) - self.work(b) or 1)
            work = self.work(a) + (1 / (1.08 * target) - 1 / at_a) / slope if slope > 0 else self.work(a) / 2
            size = max(a + 1, min(self.first(self.work, work), fast[0] - 1 if fast else self.smallest))
        return fast[0] if fast else self.smallest
