"""What is known of a model without running it."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from gbias.common import ArrayLike, as_tensor, torch_internals
from gbias.models._arguments import signature_of
from gbias.models._declared import Declared, DeclaredPlugin
from gbias.models._layouts import LayerSpaces
from gbias.models._options import Options
from gbias.models._references import modules_named_by, modules_of, weights_of, without_parallel
from gbias.models._sharded import shards_of
from gbias.models._sites import describe_module, select_layers, uncompiled_name
from gbias.models._weights import read_watch
from gbias.plugin import Foreign, Plugin, plugins_for

Model = Callable[..., Any]
"""A module, a method of one, or a function that calls some."""


def names_weight(model: Model, name: object) -> bool:
    """Whether it is the name of a parameter or buffer, and not of a module."""
    roots = [without_parallel(model)] if isinstance(model, nn.Module) else modules_named_by(model)
    owner, _, attribute = uncompiled_name(str(name)).rpartition(".")
    found = (
        module
        for root in roots
        for path, module in root.named_modules(remove_duplicate=False)
        if uncompiled_name(path) == owner
    )
    return any(
        attribute in torch_internals.parameters_of(each) or attribute in torch_internals.buffers_of(each)
        for each in found
    )


class Subject:
    """`root` is the module that names the layers: the model itself, or what a function refers to."""

    reads_caveats = False
    reads_data = False  # the values at which gradients are taken
    shuffle_seed: int | None = None  # With one, the twins' weights are shuffled.

    def __init__(self, model: Model, options: Options) -> None:
        if not callable(model) or isinstance(model, type):
            raise TypeError(f"model must be a torch.nn.Module or a function, received {type(model).__name__}.")
        self.model, self.options = without_parallel(model), options
        found = [self.model] if isinstance(self.model, nn.Module) else modules_named_by(model)
        if len(found) != 1 and (options.layers or options.watch):
            raise ValueError(
                f"The model is a function of {len(found) or 'no'} modules, so its layers and weights have no "
                "names. Make it the forward of a torch.nn.Module that holds them."
            )
        self.root = without_parallel(found[0]) if len(found) == 1 else nn.ModuleList(found)
        self.signature = signature_of(self.model)
        self.modules: dict[str, nn.Module] = {}
        self.refresh()

    def refresh(self) -> None:
        """Training may add or replace modules."""
        modules, options = modules_of(self.root), self.options
        if list(map(id, modules.values())) == list(map(id, self.modules.values())):
            return
        self._frameworks = plugins_for(modules.values())
        self.plugins = self.plugins_for(modules.values())
        typed = [plugin for plugin in self._frameworks if type(plugin).as_space is not Plugin.as_space]
        self.has_types = bool(typed) or len(self.plugins) > len(self._frameworks)
        # Among modules that declare their types, one that does not is unlikely to share the input's.
        self.spaces = LayerSpaces(options.space, serves_patterns=not typed)
        self.layers, self._scripted = select_layers(self.root, options.layers)
        self.watched = read_watch(self.root, options.watch, options.space)
        self.modules = modules

    def plugins_for(self, modules: Iterable[nn.Module]) -> list[Plugin]:
        own = [module for module in modules if isinstance(module, Declared)]
        return [*self._frameworks, *[DeclaredPlugin(own)] * bool(own)]

    def check_safe(self) -> None:
        """Refuses now what no later pass could run. Lazy layers get their weights in time."""
        lazy = nn.modules.lazy.LazyModuleMixin
        shards_of({name: module for name, module in self.modules.items() if not isinstance(module, lazy)})

    def as_input(self, array: ArrayLike, name: str, may_be_indices: bool) -> Tensor:
        """An array takes the weights' device, and their dtype unless it holds indices."""
        tensor, weight = as_tensor(array, name), next(weights_of(self.modules.values()), None)
        if weight is None:
            return tensor
        has_lookup = may_be_indices and any(
            isinstance(module, nn.Embedding) for module in self.modules.values()
        )
        keeps_dtype = tensor.is_complex() or (has_lookup and not tensor.is_floating_point())
        return tensor.to(weight.device, tensor.dtype if keeps_dtype else weight.dtype)

    def input_type(self) -> Foreign:
        """The type of the model's input, if a framework's module declares it."""
        first = self.model
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        plugins = self._frameworks if isinstance(first, nn.Module) else ()
        return next((kind for plugin in plugins for kind in plugin.input_types(first)), None)

    def caveats(self, twins: Mapping[str, nn.Module]) -> list[str]:
        """What the plugins say of the modules' present state."""
        affected: dict[str, list[str]] = {}
        for (name, module), plugin in itertools.product(twins.items(), self.plugins * self.reads_caveats):
            if caveat := plugin.caveat(module):
                affected.setdefault(caveat, []).append(describe_module(name))
        scripted = [f"Scripted layers cannot be hooked, and are left out: {', '.join(self._scripted)}."]
        return scripted * bool(self._scripted) + [
            f"In {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {caveat}"
            for caveat, names in affected.items()
        ]
