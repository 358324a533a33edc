"""The copy of a model that one call runs, in evaluation mode, and the batch that it is on."""

from __future__ import annotations

import pickle
import random
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from gbias.common import torch_internals
from gbias.models._arguments import Arguments, Batch
from gbias.models._copy import Copier, Value
from gbias.models._copy_tensors import detached_copies
from gbias.models._inputs import Call, explain_failure
from gbias.models._isolation import Result, Switch, is_autocast, isolated, state_of_streams
from gbias.models._methods import follow_globals
from gbias.models._sharded import gathered, shards_of
from gbias.models._shared import names_in
from gbias.models._shuffle import shuffle
from gbias.models._sites import Sites, Visit
from gbias.models._submodules import home_of, modules_of, unwrap, weights_of
from gbias.models._trees import Leaf, leaves, replace_leaves
from gbias.models._trial import FirstPass

if TYPE_CHECKING:
    from gbias.models._runner import Runner

_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)


class Replica:
    """`model`, `root` and `modules` are the copies of the runner's, and `sites` has the hooks on them.

    `inputs` and `labels` are those of the batch. What is entered in `until_next_batch` ends with it.
    """

    def __init__(self, runner: Runner, is_linked: bool) -> None:
        runner.refresh()
        self.runner, self.is_first, self._is_linked = runner, True, is_linked
        weights = list(weights_of(runner.modules.values()))
        self._devices, self._whole = {weight.device for weight in weights}, dict[int, Tensor]()
        if shards := shards_of(runner.modules):
            # A rank that was missed once is not waited for long again.
            patience, runner.was_missed = 1.0 if runner.was_missed else None, True
            self._whole = isolated(partial(gathered, shards, is_linked, patience), self._devices)
            runner.was_missed = False
        self._like = next((self._whole.get(id(each), each) for each in weights), None)
        self._copier: Copier | None = None
        self._copies: dict[int, tuple[nn.Module, nn.Module]] = {}  # each module with its copy, by its id
        self._untried: FirstPass | None = None
        self._has_run = False
        self._bound = list[tuple[nn.Module, str]]()

    def do(self, work: Callable[[Replica], Result], batch: Batch) -> Result:
        self._devices |= {leaf.tensor.device for leaf in leaves(batch.inputs)}
        # Mixed precision hands half precision to weights that the copy has in full.
        halves = {torch.get_autocast_dtype(device.type) for device in self._devices if is_autocast(device)}
        if self._whole:
            halves |= {torch.float16, torch.bfloat16}

        def moved(leaf: Leaf) -> Tensor:
            if self._like is None:
                return leaf.tensor
            device = self._like.device if batch.is_loaded else leaf.tensor.device
            return leaf.tensor.to(
                device, self._like.dtype if leaf.tensor.dtype in halves else leaf.tensor.dtype
            )

        def within() -> Result:
            given = batch.inputs, batch.labels, self.runner.options.kwargs
            self.inputs, self.labels, self._kwargs = replace_leaves(given, moved)
            self.prepare()
            self._streams = state_of_streams(self._devices)
            result = work(self)
            self.until_next_batch.close()
            self._finish_trial()
            self.sites.start(None)
            self.is_first = False
            return result

        self.until_next_batch = ExitStack()
        self._guard = partial(self._refuse_original, threading.get_ident())
        switches: list[Switch] = [
            (lambda _: self.until_next_batch.close(), None, None),
            (lambda _: torch_internals.drop_global_pre_hook(self._guard), None, None),
        ]
        if any(isinstance(module, nn.RNNBase) for module in self.runner.modules.values()):
            # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
            switches.append(
                (partial(setattr, torch.backends.cudnn, "enabled"), torch.backends.cudnn.enabled, False)
            )
        if self.runner.options.is_forward_only:  # TF32 would show as an error of an exact model.
            switches += torch_internals.switches_to_full_float32()
        # A penalty's backward pass comes later, and must not repeat a checkpointed call then.
        try:
            return isolated(within, self._devices, switches, keeps_inner_checkpoints=not self._is_linked)
        finally:
            for name in ("inputs", "labels", "_kwargs", "_guard"):
                vars(self).pop(name, None)

    def arguments(self, inputs: object) -> Arguments:
        return self.runner.signature.arguments(inputs, self._kwargs)

    def call(self) -> Call:
        """Of the model on this batch."""
        return Call(self.runner, self.arguments(self.inputs))

    def prepare(self) -> None:
        """Readies the copy for a pass. One that a pass changes, or whose graph is still in use, is made
        anew."""
        self._finish_trial()
        if self._copier is None or (self._has_run and (self.runner.trial.is_stateful or self._is_linked)):
            self._copy_model()

    def copy_of(self, value: Value) -> Value:
        """Of a module of the model, or of a function of the user's that may refer to some."""
        assert self._copier is not None
        known = len(self._copier.pairs)
        result = self._copier(value)
        if new := list(islice(self._copier.pairs.values(), known, None)):
            self._adopt()
            functions = [original for original, _ in new if type(original) is FunctionType]
            copies = [own for original, own in new if own is not original]
            self._bound += follow_globals(copies, functions, self.copy_of)
        return result

    def run(
        self,
        arguments: Arguments,
        visit: Visit | None = None,
        mode: AbstractContextManager[object] | None = None,
    ) -> Any:
        """The model's result. It gets a copy of its arguments, since it may write to them."""
        self.prepare()
        assert self._copier is not None
        tracked = {id(leaf.tensor) for leaf in leaves(arguments) if leaf.tensor.requires_grad}

        def copy_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
            others = iter(detached_copies([each for each in tensors if id(each) not in tracked]))
            return [each.clone() if id(each) in tracked else next(others) for each in tensors]

        args, kwargs = self._copier.once((arguments.args, arguments.kwargs), copy_tensors)
        self.sites.start(visit)
        self._has_run = True
        guard = register_module_forward_pre_hook(self._guard)
        try:
            with mode or nullcontext():
                return self.model(*args, **kwargs)
        except (TypeError, AttributeError, RuntimeError, AssertionError) as error:
            explain_failure(error, self.runner, arguments, self.sites.arrivals)
            raise
        finally:
            guard.remove()

    def plan_trial(self, first: FirstPass) -> None:
        """The trial waits for the next pass, or the end of the batch, so as not to disturb this one's graph."""
        if not self.runner.trial.is_complete:
            first.has_drawn = self._streams != state_of_streams(self._devices) or self._has_drawn_from_own()
            self._untried = first

    def close(self) -> None:
        """Breaks our cycles, which would hold memory until the collector comes. A graph may still use them."""
        while self._bound:
            module, name = self._bound.pop()
            vars(module).pop(name, None)
        for _, module in self._copies.values():
            torch_internals.route_calls(module, None)
            if not isinstance(module, torch.jit.ScriptModule):
                for hooks in torch_internals.forward_hooks_of(module):
                    hooks.clear()
            if hasattr(type(module), "__del__"):  # What it would release is the original's.
                with suppress(TypeError):
                    module.__class__ = _Spent  # type: ignore[assignment]
        self._copier, self._copies, self._untried = None, {}, None
        for name in ("model", "root", "modules", "sites", "_call_module"):
            vars(self).pop(name, None)

    def _has_drawn_from_own(self) -> bool:
        """Whether it has drawn from a generator that it holds."""
        pairs = self._copier.of_kind(_GENERATORS) if self._copier else []
        return any(_state_of(original) != _state_of(own) for original, own in pairs)

    def _finish_trial(self) -> None:
        if (first := self._untried) is not None:
            self._untried = None
            self.runner.trial.check(first)

    def _copy_model(self) -> None:
        # The generators go on from where they were, or a random model would repeat itself in each new copy.
        generators = self._copier.of_kind(_GENERATORS) if self._copier else []
        self.close()
        runner, self._copier, self._has_run = self.runner, Copier(self._copy_tensors), False
        self._copier.pairs |= {id(pair[0]): pair for pair in generators}
        self.root = self.copy_of(runner.root)
        self.model = self.copy_of(runner.model)
        self._call_module = torch_internals.call_with_own_hooks(self.copy_of)
        self.modules = {name: self._copies[id(module)][1] for name, module in runner.modules.items()}
        if runner.shuffle_seed is not None:
            shuffle(list(self.modules.values()), runner.shuffle_seed)
        if self.is_first:
            self.caveats = runner.caveats(self.modules)
        self._evaluate()
        if runner.options.is_forward_only:  # Gradients stay on, for a model that takes its own.
            for weight in weights_of(self.modules.values()):
                weight.requires_grad_(False)
        layers = {layer: self._copies[id(layer.module)][1] for layer in runner.layers}
        self.sites = Sites(self.modules, layers, runner.plugins_for(self.modules.values()))

    def _copy_tensors(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if self._is_linked:
            return [self._whole.get(id(each), each).clone() for each in tensors]
        whole = {key: nn.Parameter(each, False) for key, each in self._whole.items()}
        return detached_copies([whole.get(id(each), each) for each in tensors])

    def _adopt(self) -> None:
        """Takes from each new module what is no part of the function."""
        assert self._copier is not None
        new = {id(pair[0]): pair for pair in self._copier.of_kind(nn.Module) if id(pair[0]) not in self._copies}
        self._copies |= new
        for _, module in new.values():
            torch_internals.route_calls(module, self._route)
            if isinstance(module, torch.jit.ScriptModule):
                continue
            unwrap(module)
            torch_internals.drop_backward_hooks(module)  # One may clip the gradient.
            for hooks in torch_internals.forward_hooks_of(module):
                for key in [
                    key for key, hook in hooks.items() if home_of(hook).startswith("torch.distributed")
                ]:
                    del hooks[key]
            if hasattr(type(module), "log_dict") and hasattr(type(module), "training_step"):
                vars(module)["log"] = lambda *args, **kwargs: None  # Lightning would log our pass.

    def _route(self, module: nn.Module, /, *args: object, **kwargs: object) -> object:
        return self._call_module(module, *args, **kwargs)

    def _evaluate(self) -> None:
        """Modules that already evaluate keep their buffers, so that they compute what they computed before."""
        modules = modules_of(self.root).values()
        kept = [torch_internals.buffers_of(each) for each in modules if not (each.training or self._is_linked)]
        if len(kept) == len(modules):
            return
        before = [(store, dict(store)) for store in kept if isinstance(store, dict)]
        with torch.set_grad_enabled(self._is_linked):
            if self._is_linked:  # A filter that was cached earlier has a graph that is spent.
                self.root.train()
            self.root.eval()
        for store, buffers in before:
            store.clear()
            store.update(buffers)

    def _refuse_original(self, thread: int, module: nn.Module, args: object) -> None:
        """Only modules that are no copies come here: those made on the spot, and those that were not
        reached."""
        if threading.get_ident() != thread:
            return
        if id(module) in self._copies:
            code = getattr(module.forward, "__code__", None)
            has_state = bool([*module.parameters(), *module.buffers(), *module.children()])
            is_unsafe = has_state or not code or "training" in names_in(code)
        else:
            is_copy = any(module is own for _, own in self._copies.values())
            is_unsafe = module.training and getattr(module, "track_running_stats", False) and not is_copy
        if is_unsafe:
            raise ValueError(
                f"The model calls a {type(module).__name__} by a path that gbias cannot follow, such as an "
                "attribute of a class or of a Python module, and running that could change it. Reach it "
                "through self, an argument or a variable."
            )


class _Spent:
    pass


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.get_state().numpy() if type(generator) is torch.Generator else generator)
