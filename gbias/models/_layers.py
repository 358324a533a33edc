"""Which modules `layers=` names, and the space of what each returns."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from gbias.plugin import Plugin
from gbias.spaces import Space


@dataclass(frozen=True, eq=False)
class Layer:
    """`space` is the user's. A layer that is named in full must be measured; a match may be left out."""

    name: str
    module: nn.Module
    space: Space | None
    is_named: bool


def uncompiled_name(name: str) -> str:
    """As it is without torch.compile's wrapper."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def select_layers(model: nn.Module, wanted: Mapping[str, Space | None]) -> tuple[list[Layer], list[str]]:
    """In the model's order, and the names of scripted modules that a pattern matched."""
    if not wanted:
        return [], []
    modules = {uncompiled_name(name): module for name, module in model.named_modules(remove_duplicate=False)}
    chosen: dict[nn.Module, Layer] = {}
    # A name overrides a pattern, and a later pattern an earlier one.
    for pattern, space in sorted(wanted.items(), key=lambda entry: uncompiled_name(entry[0]) in modules):
        if (name := uncompiled_name(pattern)) in modules:
            chosen[modules[name]] = Layer(name, modules[name], space, is_named=True)
            continue
        matches = [name for name in modules if _matches(name, pattern)]
        if not matches:
            close = difflib.get_close_matches(pattern, modules, cutoff=0.3) or list(filter(None, modules))[:5]
            hint = f"Some of its names are {', '.join(map(repr, close))}" if close else "It has no submodules"
            raise ValueError(f"layers: {pattern!r} matches no module of the model. {hint}.")
        for name in reversed(matches):
            chosen[modules[name]] = Layer(name, modules[name], space, is_named=False)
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


def declared_type(module: nn.Module, plugins: Sequence[Plugin], path: tuple[Any, ...]) -> Any:
    """Of the tensor at `path` in the module's output. A single type is that of the first tensor."""
    declared = next((kind for plugin in plugins if (kind := plugin.output_type(module)) is not None), None)
    if isinstance(declared, Mapping):
        return declared.get(path[0]) if len(path) == 1 else None
    return declared if path in ((), (0,)) else None
