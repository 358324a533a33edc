"""The layers that a call names, and the one set of hooks that reads or replaces what they return."""

import difflib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary

from gbias.common import torch_internals
from gbias.models._arguments import signature_of
from gbias.models._submodules import modules_of
from gbias.models._trees import Leaf, Path, leaves, replace_leaves
from gbias.plugin import Foreign, Plugin, plugins_for
from gbias.spaces import Space


@dataclass(frozen=True, eq=False)
class Layer:
    """`space` is the user's, given for `pattern`. A layer that is named in full must be measured."""

    name: str
    module: nn.Module
    space: Space | None
    pattern: str
    is_named: bool


class Place(NamedTuple):
    """One tensor: at `path` in what this call of a layer returned. The model's own result has the layer ""."""

    layer: str
    call: int
    path: Path
    is_alone: bool

    @property
    def name(self) -> str:
        return (self.layer if self.call <= 1 else f"{self.layer}#{self.call}") + self.keys

    @property
    def keys(self) -> str:
        return "" if self.is_alone else "".join(f"[{key}]" for key in self.path)


def uncompiled_name(name: str) -> str:
    """As it is without torch.compile's wrapper."""
    return ".".join(part for part in name.split(".") if part != torch_internals.COMPILED_CHILD)


def select_layers(model: nn.Module, wanted: Mapping[str, Space | None]) -> tuple[list[Layer], list[str]]:
    """In the model's order, and the names of scripted modules that a pattern matched."""
    if not wanted:
        return [], []
    modules = {uncompiled_name(name): module for name, module in model.named_modules(remove_duplicate=False)}
    chosen: dict[nn.Module, Layer] = {}
    # A name overrides a pattern, and a later pattern an earlier one.
    for pattern, space in sorted(wanted.items(), key=lambda entry: uncompiled_name(entry[0]) in modules):
        if (name := uncompiled_name(pattern)) in modules:
            chosen[modules[name]] = Layer(name, modules[name], space, pattern, is_named=True)
            continue
        matches = [name for name in modules if _matches(name, pattern)]
        if not matches:
            close = difflib.get_close_matches(pattern, modules, cutoff=0.3) or list(filter(None, modules))[:5]
            hint = f"Some of its names are {', '.join(map(repr, close))}" if close else "It has no submodules"
            raise ValueError(f"layers: {pattern!r} matches no module of the model. {hint}.")
        for name in reversed(matches):
            chosen[modules[name]] = Layer(name, modules[name], space, pattern, is_named=False)
    layers = [chosen[module] for module in dict.fromkeys(modules.values()) if module in chosen]
    scripted = [layer for layer in layers if isinstance(layer.module, torch.jit.ScriptModule)]
    if refused := [layer for layer in scripted if layer.is_named or len(scripted) == len(layers)]:
        raise ValueError(
            f"The layer {refused[0].name!r} cannot be hooked: it is scripted. Analyse the model before "
            "scripting it, or leave that layer out. The input needs no hook."
        )
    names = [layer.name for layer in scripted]
    outermost = [name for name in names if name.rpartition(".")[0] not in names]
    return [layer for layer in layers if layer not in scripted], outermost


def _matches(name: str, pattern: str) -> bool:
    """Patterns pass over a library's private modules, such as the generated code inside e3nn's."""
    is_private = any(part.startswith(("_compiled", "_basis")) for part in name.split("."))
    return bool(name) and not is_private and (pattern == "all" or fnmatchcase(name, uncompiled_name(pattern)))


def describe_module(name: str) -> str:
    return f"module {name!r}" if name else "the model"


@dataclass(frozen=True)
class Arrival:
    """A tensor that entered a module which declares its type."""

    module: str
    feature_type: Foreign
    tensor: Tensor


@dataclass(frozen=True, eq=False)
class Output:
    """What one call of a module returned. Each leaf has the type that its wrapper or its module declares.

    `aliases` has the leaves that share memory with an argument, and says whether the module wrote to it.
    """

    value: Any
    leaves: list[Leaf]
    aliases: dict[Path, bool]


Versions = dict[int, tuple[Tensor, int]]
"""Tensors by id, which keeps those ids taken, with their versions."""

Visit = Callable[[Layer, Output], Mapping[Path, Tensor] | None]
"""Reads an output, and returns the tensors that the model goes on with in the place of some of its leaves."""


class Sites:
    """`visit` stays in force through a backward pass, in which a checkpoint repeats calls."""

    def __init__(
        self, modules: Mapping[str, nn.Module], layers: Mapping[Layer, nn.Module], plugins: Sequence[Plugin]
    ) -> None:
        self._plugins, self._hooks = plugins, list[RemovableHandle]()
        self.start(None)
        for (name, module), plugin in itertools.product(modules.items(), plugins):
            if not isinstance(module, torch.jit.ScriptModule) and (types := plugin.input_types(module)):
                hook = partial(self._arrive, describe_module(name), plugin, types)
                self._hooks.append(module.register_forward_pre_hook(hook, with_kwargs=True))
        self._typed: set[int] = set()
        for layer, module in layers.items():
            self.follow_types(module)
            self._hooks.append(module.register_forward_pre_hook(self._enter, with_kwargs=True))
            self._hooks.append(module.register_forward_hook(partial(self._leave, layer)))

    def close(self) -> None:
        self.start(None)
        while self._hooks:
            self._hooks.pop().remove()

    def start(self, visit: Visit | None) -> None:
        self.visit, self.arrivals = visit, list[Arrival]()
        self._types = WeakIdKeyDictionary()  # from a tensor to its version and its type
        # By module, since a call that raises leaves its entry behind.
        self._versions: dict[int, list[Versions]] = {}

    def follow_types(self, outer: nn.Module) -> None:
        """A container that declares nothing takes the type of the tensor that it passes on."""
        for module in modules_of(outer).values() if self._plugins and id(outer) not in self._typed else ():
            if id(module) not in self._typed and not isinstance(module, torch.jit.ScriptModule):
                self._typed.add(id(module))
                self._hooks.append(module.register_forward_hook(self._note_type))

    def output(self, module: nn.Module | None, result: object, versions: Versions | None = None) -> Output:
        found = [Leaf(leaf.path, leaf.tensor, self._type_of(module, leaf)) for leaf in _readable(result)]
        before = ((leaf, (versions or {}).get(id(torch_internals.base_of(leaf.tensor)))) for leaf in found)
        aliases = {
            leaf.path: old[1] != torch_internals.version_of(leaf.tensor)
            for leaf, old in before
            if old is not None
        }
        return Output(result, found, aliases)

    def _arrive(
        self, name: str, plugin: Plugin, types: Sequence[Foreign], module: nn.Module, args: Any, kwargs: Any
    ) -> object:
        def note(value: object, feature_type: Foreign) -> object:
            tensor, _ = plugin.unwrap(value) or (value, None)
            if not isinstance(tensor, Tensor):
                return value
            if tensor.requires_grad or not self.arrivals:
                self.arrivals.append(Arrival(name, feature_type, tensor))
            return (
                plugin.wrap(tensor, feature_type) if tensor is value and plugin.takes_wrapped(module) else value
            )

        leading = tuple(map(note, args, types))
        named = zip(signature_of(module).positional if kwargs else (), types, strict=False)
        by_name = {key: note(kwargs[key], feature_type) for key, feature_type in named if key in kwargs}
        return (*leading, *args[len(leading) :]), kwargs | by_name

    def _enter(self, module: nn.Module, args: object, kwargs: object) -> None:
        bases = [torch_internals.base_of(leaf.tensor) for leaf in _readable((args, kwargs))]
        versions = {
            id(base): (base, torch_internals.version_of(base)) for base in bases if not base.is_inference()
        }
        self._versions.setdefault(id(module), []).append(versions)

    def _leave(self, layer: Layer, module: nn.Module, args: object, result: object) -> object:
        output = self.output(module, result, self._versions[id(module)].pop())
        changed = (self.visit and self.visit(layer, output)) or {}
        for leaf in output.leaves:
            if leaf.feature_type is not None:
                self._pass_on(changed.get(leaf.path, leaf.tensor), leaf.feature_type)
        return replace_leaves(result, lambda leaf: changed.get(leaf.path, leaf.tensor)) if changed else None

    def _note_type(self, module: nn.Module, args: object, result: object) -> None:
        if isinstance(result, Tensor) and (declared := self._declared(module, ())) is not None:
            self._pass_on(result, declared)

    def _pass_on(self, tensor: Tensor, feature_type: Foreign) -> None:
        self._types[tensor] = torch_internals.version_of(tensor), feature_type

    def _type_of(self, module: nn.Module | None, leaf: Leaf) -> Foreign:
        version, passed_on = self._types.get(leaf.tensor, (None, None))
        is_fresh = version is not None and version == torch_internals.version_of(leaf.tensor)
        kinds = (leaf.feature_type, self._declared(module, leaf.path), passed_on if is_fresh else None)
        return next((kind for kind in kinds if kind is not None), None)

    def _declared(self, module: nn.Module | None, path: Path) -> Foreign:
        """Of the tensor at `path` in the module's output. A single type is that of the first tensor."""
        # The plugin of the module's own library knows best.
        asked = () if module is None else dict.fromkeys([*plugins_for([module]), *self._plugins])
        answers = (plugin.output_type(module) for plugin in asked if module is not None)
        declared = next((kind for kind in answers if kind is not None), None)
        if isinstance(declared, Mapping):
            return declared.get(path[0]) if len(path) == 1 else None
        return declared if path in ((), (0,)) else None


def _readable(value: object) -> list[Leaf]:
    try:
        return leaves(value)
    except ValueError:  # A wrapper that its plugin refuses to open.
        return []
