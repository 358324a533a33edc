"""The one thing that a probe adds to a model: a pre-hook that tracers pass over and that copies lack."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import nn

from gbias.common import torch_internals
from gbias.models import Batch, Options, Replica, Runner, leaves

Watcher = Callable[[nn.Module, tuple[object, ...], dict[str, object]], None]


class _Hook:
    """A model that the first release saved whole holds an idle one."""

    def __init__(self, function: Watcher | None = None) -> None:
        self._function = function

    def __call__(self, model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        if self._function is not None:
            self._function(model, args, kwargs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()


def watch(model: nn.Module, function: Watcher, on_refusal: Callable[[], None]) -> Callable[[], None]:
    """Returns what ends the watch. Where a graph may not break, `on_refusal` runs once, and no `function`."""
    untraced = torch.compiler.disable(partial(_on_real_data, function))

    @torch.compiler.assume_constant_result
    def may_break_graph() -> bool:
        is_export, is_whole = torch_internals.graph_in_the_making()
        if is_whole and not is_export:
            on_refusal()
        return not (is_whole or is_export)

    def call(model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        if not torch.compiler.is_dynamo_compiling() or may_break_graph():
            untraced(model, args, kwargs)

    handle = model.register_forward_pre_hook(_Hook(call), prepend=True, with_kwargs=True)
    stores = torch_internals.pre_hooks_of(model)
    for store in stores:
        vars(store)["__reduce_ex__"] = partial(_without_probes, store, stores[0])

    def end() -> None:
        handle.remove()
        for store in () if _probes_in(stores[0]) else stores:
            vars(store).pop("__reduce_ex__", None)

    return end


def check_not_rewritten(runner: Runner, batch: Batch) -> None:
    """Global pre-hooks and those prepended later have run ahead of the probe's, and run again on the copy."""
    hooks = torch_internals.pre_hooks_of(runner.root)[0]
    ahead = list(itertools.takewhile(lambda key: not isinstance(hooks[key], _Hook), hooks))
    if not ahead and not torch_internals.has_global_pre_hooks():
        return

    def compare(replica: Replica) -> None:
        seen = []
        own = torch_internals.pre_hooks_of(replica.root)[0]
        for key in own.keys() - {*ahead}:
            del own[key]
        torch_internals.forward_hooks_of(replica.root)[1].clear()
        replica.root.register_forward_pre_hook(lambda _, *arguments: seen.append(arguments), with_kwargs=True)
        with suppress(_Stop):
            vars(replica.root)["forward"] = _stop
            replica.run(replica.inputs)
        again = {leaf.path: leaf.tensor for leaf in leaves(seen[0])}
        if not all(
            leaf.path in again and _are_equal(leaf.tensor, again[leaf.path]) for leaf in leaves(replica.inputs)
        ):
            raise ValueError(
                "A forward pre-hook that runs ahead of the probe's rewrites the model's arguments, and would "
                "do so twice. Pass inputs=, or register that hook on the model before you attach."
            )

    Runner(runner.root, Options()).map(compare, [batch], False)


class _Stop(Exception):
    pass


def _stop(*args: object, **kwargs: object) -> None:
    raise _Stop


def _are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    # Only plain tensors can be compared. The probe may have undone an autocast.
    if a.layout != torch.strided or a.is_nested:
        return True
    return a.shape == b.shape and bool(((a == b.to(a)) | (a != a)).all())


def _on_real_data(
    function: Watcher, model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    is_symbolic = any(isinstance(value, torch.fx.Proxy) for value in (*args, *kwargs.values()))
    if not (is_symbolic or torch_internals.is_traced()):
        function(model, args, kwargs)


def _probes_in(hooks: dict[int, object]) -> set[int]:
    return {key for key, hook in hooks.items() if isinstance(hook, _Hook)}


def _without_probes(store: dict[int, object], hooks: dict[int, object], protocol: int) -> tuple[object, ...]:
    """How pickle and deepcopy rebuild a store of hooks. Even an idle hook would stop torch.jit.script."""
    return (
        type(store),
        (),
        None,
        None,
        iter([item for item in store.items() if item[0] not in _probes_in(hooks)]),
    )
