"""Running a model in evaluation mode without leaving a trace in it, or in the random streams."""

import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gbias.common import full_precision
from gbias.models._compiled import eager

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_hook_stores = itemgetter(
    *(name for name in _TORCH_ATTRIBUTES if name.startswith("_forward")), *_BACKWARD_HOOKS
)
# How to read and to set the state of each kind.
_GENERATORS: dict[type, tuple[Any, Any]] = {
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda g: g.bit_generator.state,
        lambda g, state: setattr(g.bit_generator, "state", state),
    ),
}


@contextmanager
def isolated(
    model: nn.Module, modules: list[nn.Module], device: torch.device, is_linked: bool = False
) -> Iterator[None]:
    """Inside, the model evaluates on copies of its weights and buffers, with gradients on and autocast off.

    With `is_linked` the copies pass their gradients on to the originals.
    """
    stores: list[Any] = [store for module in modules for store in (module._parameters, module._buffers)]
    if any(nn.parameter.is_lazy(tensor) for store in stores for tensor in store.values()):
        raise ValueError("The model has lazy layers that are not initialised. Run one forward pass first.")
    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        stack.enter_context(full_precision(device))
        stack.enter_context(eager())
        stack.enter_context(untouched_streams())
        if device.type != "cpu":
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        stack.callback(_restore, list(map(_Snapshot, modules)))
        _work_on_copies(modules, is_linked)
        _suspend_backward_hooks(modules)
        _enter_evaluation_mode(model, modules, is_linked)
        yield


@contextmanager
def untouched_streams(loader: Any = None) -> Iterator[None]:
    """Restores the host's random streams and a loader's, which draws a seed even if it does not shuffle."""
    samplers = (
        loader,
        getattr(loader, "sampler", None),
        getattr(getattr(loader, "batch_sampler", None), "sampler", None),
    )
    own = _among([getattr(sampler, "generator", None) for sampler in samplers], torch.Generator)
    with ExitStack() as stack:
        for generator in (torch.default_generator, *own):
            stack.callback(generator.set_state, generator.get_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


class _Snapshot:
    """A module's mode, hooks, attributes and tensors by identity, and what its containers and generators hold.

    Calling train() afterwards would not do: escnn drops and rebuilds buffers on each change of mode.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module, self._training = module, module.training
        stores = (vars(module), module._parameters, module._buffers, module._modules)
        own = [value for name, value in vars(module).items() if name not in _TORCH_ATTRIBUTES]
        own = _among(own, dict, OrderedDict, defaultdict, set, list, deque, *_GENERATORS)
        self._stores = [
            (store, dict(store.items())) for store in (*stores, *_among(own, dict, OrderedDict, defaultdict))
        ]
        self._hooks = [(store, dict(store) if store else None) for store in _hook_stores(vars(module))]
        self._sets = [(part, set(part)) for part in (module._non_persistent_buffers_set, *_among(own, set))]
        self._lists = [(part, list(part)) for part in _among(own, list, deque)]
        self._generators = [(part, _GENERATORS[type(part)][0](part)) for part in _among(own, *_GENERATORS)]

    def restore(self) -> None:
        for store, entries in self._stores:
            _refill(store, entries)
        for store, hooks in self._hooks:
            if store or hooks:
                _refill(store, hooks or {})
        for part, members in self._sets:
            part.clear()
            part.update(members)
        for part, items in self._lists:
            part.clear()
            part.extend(items)
        for generator, state in self._generators:
            _GENERATORS[type(generator)][1](generator, state)
        self._module.training = self._training


def _restore(snapshots: list[_Snapshot]) -> None:
    for snapshot in snapshots:
        snapshot.restore()


def _among(values: list[Any], *kinds: type) -> list[Any]:
    """Subclasses, such as a frozen configuration, may not let themselves be refilled."""
    return [value for value in values if type(value) in kinds]


def _refill(store: Any, entries: dict[str, Any]) -> None:
    # A scripted module's stores are not dicts, and their keys cannot change.
    if isinstance(store, dict):
        store.clear()
        store.update(entries)
        return
    for name, value in entries.items():
        if name not in store or store[name] is not value:
            store[name] = value


def _work_on_copies(modules: list[nn.Module], is_linked: bool) -> None:
    """eval() may merge weights in place and forward() may update buffers. A cached filter may hold a graph."""
    copies: dict[int, Tensor] = {}
    for module in modules:
        own = [value for name, value in vars(module).items() if name not in _TORCH_ATTRIBUTES]
        held = _among(own, dict, OrderedDict, defaultdict, list, deque)
        stores: list[Any] = [module._parameters, module._buffers, vars(module), *held]
        for store in stores:
            for name, tensor in list(store.items() if hasattr(store, "items") else enumerate(store)):
                if issubclass(type(tensor), Tensor):
                    if id(tensor) not in copies:
                        copy = (tensor if is_linked else tensor.detach()).clone()
                        is_parameter = isinstance(tensor, nn.Parameter) and not is_linked
                        copies[id(tensor)] = nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy
                    store[name] = copies[id(tensor)]


def _suspend_backward_hooks(modules: list[nn.Module]) -> None:
    """They are no part of the function. One may clip the gradient, or take ours for a training step's."""
    for module in modules:
        for name in _BACKWARD_HOOKS:
            vars(module)[name].clear()


def _enter_evaluation_mode(model: nn.Module, modules: list[nn.Module], is_linked: bool) -> None:
    """Modules that already evaluate keep their buffers, so that they compute what they computed before."""
    if is_linked:
        # A filter that was cached earlier has a graph that only one backward pass can use.
        model.train()
        model.eval()
    elif any(module.training for module in modules):
        evaluating = [(module, dict(module._buffers.items())) for module in modules if not module.training]
        with torch.no_grad():
            model.eval()
        for module, buffers in evaluating:
            _refill(module._buffers, buffers)
