"""The outputs of an isolated model and of its layers, with the feature types that they declare."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gbias.models import Declared, DeclaredPlugin, declared_type, leaves, replace_leaves, select_layers
from gbias.plugin import Plugin, plugins_for


@dataclass(frozen=True)
class Output:
    """A copy of what one call of a module returned, and the type of each tensor in it."""

    value: Any
    types: list[Any]


class _InNetworks(DeclaredPlugin):
    """Asks the model's own networks, since a layer may also serve in others."""

    def __init__(self, networks: list[Declared]) -> None:
        self._spaces: dict[nn.Module, list[Any]] = {}
        for network in networks:
            for layer, space in network._layer_spaces():
                self._spaces.setdefault(layer, []).append(space)

    def output_type(self, module: nn.Module) -> Any:
        spaces = self._spaces.get(module, [])
        return spaces[0] if len(spaces) == 1 else None


class Runs:
    """Calling it gives each watched module's outputs, by name. The model's own are under ""."""

    def __init__(self, model: Any, wanted: Mapping[str, Any], hooks: ExitStack) -> None:
        self._model, self._root = model, model if isinstance(model, nn.Module) else nn.Module()
        modules = [module for module in self._root.modules() if not isinstance(module, torch.jit.ScriptModule)]
        self._plugins: list[Plugin] = plugins_for(modules)
        networks = [module for module in modules if isinstance(module, Declared) and module._layer_spaces()]
        if networks:  # A layer has a space only inside one.
            self._plugins.append(_InNetworks(networks))
        self._outputs: dict[str, list[Output]] = {}
        self._typed: dict[int, tuple[Tensor, Any]] = {}
        for module in modules:
            hooks.enter_context(module.register_forward_hook(self._note_type))
            for plugin in self._plugins:
                if (types := plugin.input_types(module)) and plugin.takes_wrapped(module):
                    hooks.enter_context(module.register_forward_pre_hook(partial(_wrap, plugin, types)))
        self.layers = [layer for layer in select_layers(self._root, wanted)[0] if layer.name]
        for layer in self.layers:
            hooks.enter_context(layer.module.register_forward_hook(partial(self._keep, layer.name)))

    def __call__(self, x: Any) -> dict[str, list[Output]]:
        self._outputs, self._typed = {}, {}
        copy = copied(x)  # The model may write to its input.
        is_several = isinstance(x, tuple) and not hasattr(x, "_fields")
        self._keep("", self._root, (), self._model(*copy) if is_several else self._model(copy))
        return self._outputs

    def input_type(self) -> Any:
        """The type of the model's input, if a framework's module declares it."""
        first = self._root
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        plugins = [plugin for plugin in self._plugins if not isinstance(plugin, _InNetworks)]
        return next((kind for plugin in plugins for kind in plugin.input_types(first)), None)

    def _note_type(self, module: nn.Module, args: Any, result: Any) -> None:
        """A container that declares nothing has the type of the tensor that it passes on."""
        if isinstance(result, Tensor) and (declared := declared_type(module, self._plugins, ())) is not None:
            self._typed[id(result)] = result, declared

    def _keep(self, name: str, module: nn.Module, args: Any, result: Any) -> None:
        types = []
        for leaf in leaves(result):
            passed_on = self._typed.get(id(leaf.tensor), (None, None))[1]
            kinds = (leaf.feature_type, declared_type(module, self._plugins, leaf.path), passed_on)
            types.append(next((kind for kind in kinds if kind is not None), None))
        self._outputs.setdefault(name, []).append(Output(copied(result), types))


def copied(value: Any) -> Any:
    return replace_leaves(value, lambda leaf: leaf.tensor.detach().clone())


def _wrap(plugin: Plugin, types: Any, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    pairs = zip(args, types, strict=False)
    wrapped = [plugin.wrap(value, kind) if isinstance(value, Tensor) else value for value, kind in pairs]
    return (*wrapped, *args[len(wrapped) :])
