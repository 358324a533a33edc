"""Copies, runs and hooks of a model. It is the only file of this package that uses `gbias.models`."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gbias.common import as_tensor, torch_internals
from gbias.models import Arguments as Arguments
from gbias.models import copy_model, is_many_batches, leaves, map_batches, replace_leaves, signature_of
from gbias.plugin import plugins_for


def _call(model: nn.Module, /, *args: object, **kwargs: object) -> object:
    return model(*args, **kwargs)


@dataclass(frozen=True)
class Task:
    """A copy of the large model in evaluation mode, and the batches to fit on.

    `pick` takes the tensors that count from the model's result. `nudged` has each batch again, slightly moved,
    if the model's derivatives count too. With `differentiates`, its forward calls torch.autograd.grad.
    """

    model: nn.Module
    batches: Sequence[Arguments]
    pick: Callable[[Any], list[Tensor]]
    differentiates: bool = False
    nudged: Sequence[Arguments] = ()
    call: Callable[..., object] = _call
    default_device: torch.device | None = None

    def run(self, model: nn.Module, arguments: Arguments, with_graph: bool = False) -> tuple[list[Tensor], Any]:
        args, kwargs = changed(arguments, lambda _, x: x.clone())  # Some models write into their input.
        mode = KeepGraph() if with_graph and self.differentiates else nullcontext()
        place = _by_default_on(self.default_device) if self.default_device else nullcontext()
        with torch.set_grad_enabled(with_graph or self.differentiates), mode, place:
            result = self.call(model, *args, **kwargs)
            return self.pick(result), result


class KeepGraph(TorchFunctionMode):
    """Inside, what a model gets from torch.autograd.grad can be differentiated again."""

    was_needed = False

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.autograd.grad:
            self.was_needed, kwargs = True, {**kwargs, "retain_graph": True, "create_graph": True}
        return function(*args, **(kwargs or {}))


def _by_default_on(device: torch.device) -> AbstractContextManager[object]:
    """It slows every operation, so it is entered only where it changes something."""
    return nullcontext() if torch.get_default_device() == device else device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Constructors draw from torch's own stream, which is put back afterwards. Indices are made on the CPU."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), _by_default_on(torch.device("cpu")):
        torch.default_generator.manual_seed(seed)
        yield


def tensors_in(value: object) -> list[Tensor]:
    return [leaf.tensor for leaf in leaves(value)]


def named_tensors(arguments: Arguments) -> list[tuple[str, Tensor]]:
    return [(leaf.name, leaf.tensor) for leaf in leaves(arguments)]


def changed(arguments: Arguments, change: Callable[[str, Tensor], Tensor]) -> Arguments:
    return replace_leaves(arguments, lambda leaf: change(leaf.name, leaf.tensor))


def tapped(output: object, zero: Tensor) -> object:
    return replace_leaves(output, lambda leaf: leaf.tensor + zero)


def each_batch(
    model: nn.Module, inputs: object, kwargs: Mapping[str, object], take: Callable[[Arguments], object]
) -> None:
    """Positional arguments get their names, and a plain tensor is wrapped if the model needs that."""
    signature = signature_of(model)

    def read(given: object) -> None:
        if isinstance(given, np.ndarray):
            given = as_tensor(given, "inputs").to(next(model.parameters()))
        args, named = signature.arguments(given, kwargs)
        for plugin in plugins_for([model]):
            if args and isinstance(args[0], Tensor) and plugin.takes_wrapped(model):
                args = (plugin.wrap(args[0], plugin.input_types(model)[0]), *args[1:])
        if len(args) > 1 and len(args) <= len(signature.positional):
            args, named = args[:1], dict(zip(signature.positional[1:], args[1:], strict=False)) | named
        take(Arguments(args, named))

    if is_many_batches(inputs):
        map_batches(lambda batch: read(batch.inputs), signature, inputs, kwargs, False)
    else:
        read(inputs)


def copy_of(model: nn.Module) -> nn.Module:
    """In evaluation mode."""
    small = copy_model(model)
    refresh(small)
    return small


def refresh(module: nn.Module) -> None:
    """Sets evaluation mode anew, since escnn then stores the filters that its weights give."""
    with torch.no_grad():
        module.train().eval()


def is_plain_module(module: nn.Module) -> bool:
    """Hooks and parametrizations, such as a weight norm, would be lost in a layer that is built again."""
    has_hooks = any(torch_internals.forward_hooks_of(module))
    return not (has_hooks or isinstance(module, torch.jit.ScriptModule) or hasattr(module, "parametrizations"))


@contextmanager
def hooks_on(
    modules: Mapping[str, nn.Module],
    before: Callable[[str, list[Tensor]], object] | None = None,
    after: Callable[[str, list[Tensor], Any], object] | None = None,
) -> Iterator[None]:
    """The hooks get a module's name and the tensors in its arguments, in the order of its signature."""

    def call(
        hook: Callable[..., object], name: str, module: Any, args: Any, kwargs: Any, *output: Any
    ) -> object:
        if kwargs:
            args = list(inspect.signature(module.forward).bind(*args, **kwargs).arguments.values())
        return hook(name, tensors_in(args), *output)

    with ExitStack() as stack:
        for name, module in modules.items():
            if isinstance(module, torch.jit.ScriptModule):
                continue
            if before:
                stack.enter_context(
                    module.register_forward_pre_hook(partial(call, before, name), with_kwargs=True)
                )
            if after:
                stack.enter_context(module.register_forward_hook(partial(call, after, name), with_kwargs=True))
        yield


def seconds(runs: Sequence[Callable[[], object]], device: torch.device, rounds: int = 5) -> list[float]:
    """The least time of each, taken in turn.

    On one thread it is the CPU's time, which other programs leave alone.
    """
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    times = [math.inf] * len(runs)
    for _ in range(rounds):
        for index, run in enumerate(runs):
            start, count = clock(), 0
            while not count or clock() - start < 0.03:
                run()
                count += 1
                if device.type != "cpu":
                    torch.zeros((), device=device).item()  # It waits for the device.
            times[index] = min(times[index], (clock() - start) / count)
    return times
