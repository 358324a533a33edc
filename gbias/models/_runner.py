"""A user's model with the options of one call. It hands each batch to some work on a copy of the model."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, SupportsIndex

import numpy as np
from torch import Tensor, nn

from gbias.common import ArrayLike, as_tensor, torch_internals, truth_value, whole_number
from gbias.models._arguments import Batch, is_many_batches, map_batches, signature_of
from gbias.models._copy import modules_reached_by
from gbias.models._declared import Declared, DeclaredPlugin
from gbias.models._isolation import Result
from gbias.models._options import Options
from gbias.models._replica import Replica
from gbias.models._sharded import shards_of
from gbias.models._shuffle import check_can_shuffle
from gbias.models._sites import Place, describe_module, select_layers, uncompiled_name
from gbias.models._submodules import modules_of, weights_of, without_parallel
from gbias.models._trial import Trial
from gbias.models._weights import read_watch
from gbias.plugin import Foreign, Plugin, plugins_for
from gbias.spaces import Space, as_space, without_parity

Model = Callable[..., Any]
"""A module, a method of one, or a function that calls some."""

Control = bool | SupportsIndex | Model | None
"""True or a seed for shuffled weights, or an untrained model that is built like this one."""


class Runner:
    """`root` is the module that names the layers: the model itself, or what a function refers to.

    `control` runs the control, if there is one. With a `shuffle_seed`, each copy's weights are shuffled.
    """

    def __init__(self, model: Model, options: Options, control: Control = None) -> None:
        if not callable(model) or isinstance(model, type):
            raise TypeError(f"model must be a torch.nn.Module or a function, received {type(model).__name__}.")
        self.model, self.options = without_parallel(model), options
        found = _roots_of(model)
        if len(found) != 1 and (options.layers or options.watch):
            raise ValueError(
                f"The model is a function of {len(found) or 'no'} modules, so its layers and weights have no "
                "names. Make it the forward of a torch.nn.Module that holds them."
            )
        self.root = found[0] if len(found) == 1 else nn.ModuleList(found)
        self.signature, self.trial = signature_of(self.model), Trial()
        self.modules: dict[str, nn.Module] = {}
        self.shuffle_seed: int | None = None
        self.was_missed = False  # by the other ranks, when sharded weights were last gathered
        self.refresh()
        self.control = self._control_runner(control)

    def map(
        self,
        work: Callable[[Replica], Result],
        inputs: object,
        progress: bool | None = None,
        *,
        is_linked: bool = False,
        beside: Callable[[Result, Result, str], Result] | None = None,
    ) -> list[Result]:
        """`work` on one copy of the model, for each batch of `inputs`, which may be a single one.

        With `is_linked`, gradients reach the model's own weights. The control gets the same work, and
        `beside` joins the model's result with the control's and with how the control was made.
        """
        progress = None if progress is None else truth_value(progress, "progress")
        # Sharded weights are gathered now and once, since the ranks may have unequal numbers of batches.
        own = Replica(self, is_linked)
        control = None if self.control is None else Replica(self.control, is_linked)

        def run(batch: Batch) -> Result:
            result = own.do(work, batch)
            if control is None:
                return result
            try:
                other = control.do(work, batch)
            except (TypeError, ValueError, RuntimeError) as error:
                raise ValueError(f"The control failed where the model did not. {error}") from error
            return result if beside is None else beside(result, other, control.runner.describe_control())

        try:
            if is_many_batches(inputs):
                return map_batches(
                    run, self.signature, inputs, self.options.kwargs, progress, self.options.labels
                )
            return [run(Batch(inputs))]
        finally:
            for replica in filter(None, (own, control)):
                replica.close()

    def refresh(self) -> None:
        """Training may add or replace modules."""
        modules, options = modules_of(self.root), self.options
        if list(map(id, modules.values())) == list(map(id, self.modules.values())):
            return
        self._frameworks = plugins_for(modules.values())
        self.plugins = self.plugins_for(modules.values())
        self.has_framework_types = any(type(each).as_space is not Plugin.as_space for each in self._frameworks)
        self.has_types = self.has_framework_types or len(self.plugins) > len(self._frameworks)
        self._has_parity = not any(
            plugin.lacks_parity(each) for plugin in self._frameworks for each in modules.values()
        )
        self.layers, self._scripted = select_layers(self.root, options.layers)
        self.watched = read_watch(self.root, options.watch, options.space)
        self.actions: dict[object, Any] = {}  # of layers, so that the records of a long run share them
        self.layout_checks: dict[Place, Any] = {}
        self.modules = modules

    def plugins_for(self, modules: Iterable[nn.Module]) -> list[Plugin]:
        own = [module for module in modules if isinstance(module, Declared)]
        return [*self._frameworks, DeclaredPlugin(own)] if own else self._frameworks

    def space_of(self, feature_type: Foreign) -> Space:
        """Of a type that one of the model's modules declares."""
        space = as_space(feature_type)
        return space if self._has_parity else without_parity(space)

    def describe_control(self) -> str:
        return (
            "an untrained model" if self.shuffle_seed is None else f"shuffled weights, seed {self.shuffle_seed}"
        )

    def check_safe(self) -> None:
        """Refuses now what no later pass could run. Lazy layers get their weights in time."""
        lazy = nn.modules.lazy.LazyModuleMixin
        shards_of({name: module for name, module in self.modules.items() if not isinstance(module, lazy)})

    def as_input(self, array: ArrayLike, name: str, may_be_indices: bool) -> Tensor:
        """An array takes the weights' device, and their dtype unless it holds indices."""
        tensor, weight = as_tensor(array, name), next(weights_of(self.modules.values()), None)
        if weight is None:
            return tensor
        has_lookup = may_be_indices and self.has_embedding()
        keeps_dtype = tensor.is_complex() or (has_lookup and not tensor.is_floating_point())
        return tensor.to(weight.device, tensor.dtype if keeps_dtype else weight.dtype)

    def has_embedding(self) -> bool:
        return any(isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in self.modules.values())

    def input_type(self) -> Foreign:
        """The type of the model's input, if a framework's module declares it."""
        first = self.model
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        plugins = self._frameworks if isinstance(first, nn.Module) else ()
        return next((kind for plugin in plugins for kind in plugin.input_types(first)), None)

    def caveats(self, copies: Mapping[str, nn.Module]) -> list[str]:
        """What the plugins say of the modules' present state."""
        affected: dict[str, list[str]] = {}
        for (name, module), plugin in itertools.product(copies.items(), self.plugins):
            if caveat := plugin.caveat(module):
                affected.setdefault(caveat, []).append(describe_module(name))
        caveats = [
            f"In {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {caveat}"
            for caveat, names in affected.items()
        ]
        if self._scripted:
            caveats.insert(
                0, f"Scripted layers cannot be hooked, and are left out: {', '.join(self._scripted)}."
            )
        return caveats

    def _control_runner(self, control: Control) -> "Runner | None":
        is_flag = isinstance(control, bool | np.bool_)
        if control is None or (is_flag and not control):
            return None
        if not (is_flag or callable(control) or isinstance(control, Integral)) or isinstance(control, type):
            raise TypeError(
                "control must be True or a seed, for shuffled weights, or an untrained model that is built "
                f"like this one, received {type(control).__name__}."
            )
        if any(type(each) is tuple and isinstance(each[0], Tensor) for each in self.options.watch.values()):
            raise ValueError("watch: the control has no such tensor. Give a name, or a function of the model.")
        other = Runner(control if callable(control) else self.model, self.options)
        if not callable(control):
            other.shuffle_seed = 0 if is_flag else whole_number(control, "control", minimum=0)
            check_can_shuffle(other.modules.values())
        elif set(map(id, other.root.parameters())) <= set(map(id, self.root.parameters())):
            raise ValueError(
                "The control has no weights of its own. Build the model again and pass that, or control=True."
            )
        return other


def _roots_of(model: Model) -> list[nn.Module]:
    found = [model] if isinstance(model, nn.Module) else modules_reached_by(model)
    return list(map(without_parallel, found))


def names_weight(model: Model, name: object) -> bool:
    """Whether it is the name of a parameter or buffer, and not of a module."""
    owner, _, attribute = uncompiled_name(str(name)).rpartition(".")
    found = (
        module
        for root in _roots_of(model)
        for path, module in root.named_modules(remove_duplicate=False)
        if uncompiled_name(path) == owner
    )
    return any(
        attribute in torch_internals.parameters_of(each) or attribute in torch_internals.buffers_of(each)
        for each in found
    )
