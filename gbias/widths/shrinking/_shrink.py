"""`gbias.shrink`."""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from gbias.common import GbiasWarning, positive_number, torch_internals, truth_value, whole_number
from gbias.spaces import SpaceLike
from gbias.widths.shrinking._batches import count_samples, read_batches
from gbias.widths.shrinking._equivariance import equivariance_errors
from gbias.widths.shrinking._result import Shrunk
from gbias.widths.shrinking._running import (
    Arguments,
    KeepGraph,
    Task,
    copy_of,
    seconds,
    seeded,
    tensors_in,
)
from gbias.widths.shrinking._shrinker import OwnRules, Shrinker

_RATE = 0.1
_ROUND_OFF = 1e-5
_USUAL_KEYS = ("logits", "energy", "total_energy", "inferred_total_energy", "forces", "inferred_force")


def shrink(
    model: nn.Module,
    inputs: object,
    space: SpaceLike | None = None,
    *,
    keep: float | None = None,
    speedup: float | None = None,
    tolerance: float | None = None,
    steps: int = 1000,
    even: bool = False,
    output: object = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    rules: OwnRules | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Shrunk:
    """A narrower model that computes nearly the same. It needs no labels, and leaves the model as it is.

    It selects units, refits each linear map, and distils briefly. Give one of `keep`, `speedup` and
    `tolerance`.

    Args:
        model: A trained torch module. If it is compiled or made parallel, the one inside is shrunk.
        inputs: A batch or a loader, as for `survey`. At most a random 8,192 samples or 2²⁶ values are used, and
            a fifth of those is held out.
        space: How the group acts on the input, for the check of equivariance. By default it is read from the
            model.
        keep: The share of the hidden channels to keep. With no target it is 0.5.
        speedup: How many times as fast the small model must run here, on batches of up to 32 samples. The
            widths then depend on the timing.
        tolerance: The largest relative change of the output, on the held-out samples. The narrowest model
            within it is found by five or six trials.
        steps: The number of distillation steps. With 0 the model is only selected and refitted.
        even: Whether every layer and irrep keeps the same share, for a constructor that takes one width. By
            default the channels go where they count most.
        output: What must stay the same: a key, an index or a function of the model's result. By default, its
            logits, or its energy and forces, or else all of it.
        batch: The input that gives each node's graph, if it is not named "batch".
        kwargs: Further arguments of the model.
        rules: A dict from your own classes of layers to their subclasses of `gbias.rules.Rule`. A layer with no
            rule keeps its width.
        seed: With the same one, `keep` and `tolerance` give the same model.
        progress: Whether to show bars. By default they appear in a terminal after a second.

    Returns:
        The small model, with its widths and what was measured.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Linear(2, 8), nn.Linear(8, 1))
        >>> small = gbias.shrink(model, torch.randn(100, 2), keep=0.25, steps=0)
        >>> small.model[0].out_features, small.error < 1e-4
        (2, True)
    """
    model = getattr(model, torch_internals.COMPILED_CHILD, model)
    model = model.module if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) else model
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"shrink rebuilds a torch module that is not scripted, and received {type(model).__name__}."
        )
    if next(model.parameters(), None) is None:
        raise ValueError("Nothing in this model can be narrowed: it has no parameters.")
    keep, speedup, tolerance = _targets(keep, speedup, tolerance)
    steps, seed = whole_number(steps, "steps", 0), whole_number(seed, "seed", 0)
    batch_name = batch if isinstance(batch, str) else None if batch is False else "batch"
    is_moved = torch.get_default_device() == next(model.parameters()).device != torch.device("cpu")
    default_device = torch.get_default_device() if is_moved else None  # The model's forward may rely on it.
    with seeded(seed):
        batches, held_out = read_batches(model, inputs, kwargs or {}, batch_name)
        task = _tried(Task(copy_of(model), batches, partial(_pick, output), default_device=default_device))
        trials = _Trials(task, held_out, seed)
        prices = (0, 0.5, 1) if keep else (1, 0.1, 0)  # Of the work, the weights and the channels
        shrinker = Shrinker(
            task, rules=rules, is_even=truth_value(even, "even"), prices=prices, progress=progress
        )
        if keep:
            size = shrinker.first(shrinker.share, keep)
        elif speedup:
            size = shrinker.fast_enough(
                speedup, lambda size: operator.truediv(*trials.seconds(shrinker.sliced(size)))
            )
        else:
            size = _accurate_enough(
                shrinker, lambda size: trials.fitted(shrinker, size, steps).error <= tolerance
            )
        best, missed = trials.fitted(shrinker, size, steps), []
        times, share = trials.seconds(best.model), shrinker.share(size)
        equivariance = equivariance_errors(shrinker, best.model, held_out[0], space)
    if keep and share > keep + 1e-12:
        missed.append(
            f"keep={keep:g} was not reached: the narrowest model that can be built keeps {share:.3g}."
        )
    if speedup and times[0] / times[1] < speedup:
        limit = ", and no narrower model can be built" if size == shrinker.smallest else ""
        missed.append(f"speedup={speedup:g} was not reached: it is {times[0] / times[1]:.3g}{limit}.")
    if tolerance and best.error > tolerance:
        missed.append(
            f"tolerance={tolerance:g} was not reached: keeping {share:.1%} of the channels gives "
            f"{best.error:.3g}."
        )
    if equivariance and equivariance[1] > 2 * equivariance[0] + 1e-3:
        missed.append(
            "The small model is less equivariant than the large one: {1:.2g} against {0:.2g}.".format(
                *equivariance
            )
        )
    for line in missed:
        warnings.warn(line, GbiasWarning, stacklevel=2)
    units = shrinker.units
    return Shrunk(
        model=_like(copy_of(best.model), model),
        widths=units.counts(shrinker.mask(size)),
        original_widths=units.counts(shrinker.mask(0)),
        keep=share,
        error=best.error,
        seconds=times,
        parameters=(_count(model), _count(best.model)),
        equivariance=equivariance,
        unchanged=units.unchanged(),
        missed=tuple(missed),
        held_out=sum(count_samples(each, batch_name) for each in held_out),
        steps=best.steps,
        _trial=cache(partial(trials.row, shrinker)),
    )


def _targets(keep: Any, speedup: Any, tolerance: Any) -> tuple[float, float, float]:
    """Those that were not given are 0."""
    given = {"keep": keep, "speedup": speedup, "tolerance": tolerance}
    given = {name: positive_number(value, name) for name, value in given.items() if value is not None} or {
        "keep": 0.5
    }
    if len(given) > 1:
        raise ValueError(f"Give one target, received {' and '.join(given)}.")
    if given.get("keep", 0) > 1:
        raise ValueError(f"keep is a share of the channels, so at most 1, received {keep}.")
    if given.get("speedup", 2) <= 1:
        raise ValueError(f"speedup must be above 1, received {speedup}.")
    return given.get("keep", 0), given.get("speedup", 0), given.get("tolerance", 0)


def _tried(task: Task) -> Task:
    """One run shows whether the model differentiates inside."""
    try:
        with KeepGraph() as mode:
            task.run(task.model, task.batches[0], with_graph=True)
    except RuntimeError as error:
        if any(x.is_floating_point() for x in tensors_in(task.batches[0])):
            raise
        raise TypeError(
            "The model refuses inputs that are not real floating point. Convert with .float()."
        ) from error
    return replace(task, differentiates=mode.was_needed)


def _pick(output: Any, result: Any) -> list[Tensor]:
    if isinstance(output, tuple) and output[:1] == ("all",):
        output = output[1]
    keys = result.keys() if hasattr(result, "keys") else getattr(result, "_fields", ())
    held = result._asdict() if hasattr(result, "_asdict") else result
    if callable(output):
        result = output(result)
    elif isinstance(output, str) and output != "all":
        if output not in keys:
            raise TypeError(
                f"output={output!r} is not a key of the model's result, which has {list(keys) or 'none'}."
            )
        result = held[output]
    elif usual := [held[key] for key in _USUAL_KEYS if key in keys]:
        result = usual
    tensors = [x for x in tensors_in(result) if x.is_floating_point()]
    if not tensors:
        raise TypeError("The output has no tensor of real numbers. Pass output= a function that picks one.")
    if output is None or callable(output) or isinstance(output, str):
        return tensors
    numbers = tensors[0].reshape(len(tensors[0]), -1)
    if not -numbers.shape[1] <= operator.index(output) < numbers.shape[1]:
        raise ValueError(f"output={output} is out of range: the model has {numbers.shape[1]} outputs a sample.")
    return [numbers[:, output]]


@dataclass(frozen=True)
class _Fitted:
    model: nn.Module
    error: float
    steps: int


class _Trials:
    """Fits models of any size, and measures them on the held-out batches."""

    def __init__(self, task: Task, held_out: Sequence[Arguments], seed: int) -> None:
        self._task, self._held_out, self._seed = task, held_out, seed
        self._wanted, self._expected = (self._outputs(task.model, each) for each in (task.batches, held_out))
        if not all(y.isfinite().all() for each in (*self._wanted, *self._expected) for y in each):
            raise ValueError("The model's output is NaN or infinite on some of the inputs. Leave those out.")
        if not any(y.any() for each in self._expected for y in each):
            raise ValueError(
                "The model's output is zero on these inputs, so no error can be measured against it."
            )
        self._scales = [_squares(column) ** 0.5 or 1 for column in zip(*self._wanted, strict=True)]
        self._best: dict[tuple[int, int], _Fitted] = {}

    def _outputs(self, model: nn.Module, batches: Sequence[Arguments]) -> list[list[Tensor]]:
        return [[y.detach() for y in self._task.run(model, each)[0]] for each in batches]

    def error(self, model: nn.Module) -> float:
        """Of several outputs, the worst."""
        errors = []
        found = self._outputs(model, self._held_out)
        for ours, theirs in zip(zip(*found, strict=True), zip(*self._expected, strict=True), strict=True):
            if length := _squares(theirs):
                errors.append((_squares([a - b for a, b in zip(ours, theirs, strict=True)]) / length) ** 0.5)
        return float(torch.tensor(errors).nan_to_num(torch.inf, torch.inf).max())

    def seconds(self, small: nn.Module) -> tuple[float, float]:
        runs = [partial(self._task.run, each, self._held_out[0]) for each in (self._task.model, small)]
        large, narrow = seconds(runs, next(small.parameters()).device)
        return large, narrow

    def fitted(self, shrinker: Shrinker, size: int, steps: int) -> _Fitted:
        if (size, steps) not in self._best:
            with seeded(self._seed):
                shrinker.refit(small := shrinker.sliced(size), size)
                best = _Fitted(small, self.error(small), 0)
                if steps and best.error > _ROUND_OFF:
                    small = copy_of(small)
                    order = torch.cat(
                        [torch.randperm(len(self._wanted)) for _ in range(steps // len(self._wanted) + 1)]
                    )
                    rate = _RATE * min(1.0, 5 * best.error)  # Large steps would undo a close fit.
                    shrinker.distil(small, lambda step: self._loss(small, int(order[step])), steps, rate)
                    best = min(best, _Fitted(small, self.error(small), steps), key=lambda each: each.error)
            self._best[size, steps] = best
        return self._best[size, steps]

    def _loss(self, small: nn.Module, index: int) -> Tensor:
        found, _ = self._task.run(small, self._task.batches[index], with_graph=True)
        terms = zip(found, self._wanted[index], self._scales, strict=True)
        return torch.stack([((ours - theirs) / scale).square().sum() for ours, theirs, scale in terms]).sum()

    def row(self, shrinker: Shrinker, keep: float, steps: int) -> dict[str, float]:
        fitted = self.fitted(shrinker, size := shrinker.first(shrinker.share, keep), steps)
        large, small = self.seconds(fitted.model)
        return {"keep": shrinker.share(size), "speedup": large / small, "error": fitted.error}


def _squares(tensors: Sequence[Tensor]) -> float:
    return sum(float(x.double().square().sum()) for x in tensors)


def _accurate_enough(shrinker: Shrinker, is_accurate: Callable[[int], bool]) -> int:
    """The smallest model that passes, by bisection to a 32nd of the steps.

    If none does, the largest that was tried.
    """
    good, bad = 0, shrinker.smallest + 1
    while bad - good > max(1, shrinker.smallest // 32):
        middle = (good + bad) // 2
        good, bad = (middle, bad) if is_accurate(middle) else (good, middle)
    return good or min(bad, shrinker.smallest)


def _like(small: nn.Module, model: nn.Module) -> nn.Module:
    """In the same modes, and with the same parameters frozen."""
    modes = {name: module.training for name, module in model.named_modules()}
    with torch.no_grad():
        for name, module in small.named_modules():
            if module.training != modes.get(name, module.training):
                module.train(modes[name])
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    for name, parameter in small.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return small


def _count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
