"""Hooks that mark layers' outputs in the autograd graph.

The model goes on with a copy of each output. So what it later does in place cannot touch the mark, and a layer
that returns its own input gets only the gradient of its own branch.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gbias.models._layers import Layer, declared_type
from gbias.models._space import LayerSpaces
from gbias.models._trees import Leaf, leaves, replace_leaves
from gbias.plugin import Plugin
from gbias.spaces import Action

NOT_CALLED = "the model does not call it"


@dataclass(frozen=True, eq=False)
class Tap:
    """One tensor that one call of a layer returned."""

    name: str
    layer: Layer
    edge: GradientEdge
    rows: int
    dtype: torch.dtype
    action: Action
    notes: list[str]
    value: Tensor | None


class Taps:
    """`found` lists the taps in the order of the calls. `left_out` says why a layer has none."""

    def __init__(self, spaces: LayerSpaces, plugins: Sequence[Plugin], keep_values: bool) -> None:
        self.found: list[Tap] = []
        self.left_out: dict[Layer, str] = {}
        self.is_recording = True  # A checkpoint repeats calls during the backward pass.
        self._spaces, self._plugins, self._keep_values = spaces, plugins, keep_values
        self._calls: Counter[Layer] = Counter()
        # By module, since a call that raises leaves its entry behind.
        self._versions: dict[int, list[dict[int, int]]] = {}
        self._types: dict[int, tuple[Tensor, int, Any]] = {}
        self._aliases: list[tuple[str, Tensor, int, Tensor]] = []

    def install(self, layers: Sequence[Layer], hooks: ExitStack) -> None:
        tapped = {layer.module for layer in layers}
        # A container that declares nothing takes the type of the tensor that it passes on.
        inner = {module for outer in tapped for module in outer.modules()} - tapped if self._plugins else ()
        for module in inner:
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(self._note_type))
        for layer in layers:
            self.left_out[layer] = NOT_CALLED
            hooks.enter_context(layer.module.register_forward_pre_hook(self._enter, with_kwargs=True))
            hooks.enter_context(layer.module.register_forward_hook(partial(self._leave, layer)))

    def written_aliases(self) -> list[str]:
        """Layers whose output shared memory with their input, and where one was then changed in place."""
        return [
            name for name, given, version, copy in self._aliases if given._version > version or copy._version
        ]

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        found = _tensors_in((args, kwargs))
        versions = {id(_base(leaf.tensor)): leaf.tensor._version for leaf in found}
        self._versions.setdefault(id(module), []).append(versions)

    def _leave(self, layer: Layer, module: nn.Module, args: Any, result: Any) -> Any:
        versions = self._versions[id(module)].pop()
        if self.is_recording:
            self._calls[layer] += 1
            self.left_out[layer] = "it returns no tensor of real numbers that gbias can read"
        real = [leaf for leaf in _tensors_in(result) if leaf.tensor.is_floating_point()]
        call = layer.name if self._calls[layer] <= 1 else f"{layer.name}#{self._calls[layer]}"

        def tap(leaf: Leaf) -> Tensor:
            if not leaf.tensor.is_floating_point():
                return leaf.tensor
            name = call + ("".join(f"[{key}]" for key in leaf.path) if real[1:] else "")
            return self._tap(name, layer, leaf, versions.get(id(_base(leaf.tensor))))

        return replace_leaves(result, tap) if real else None

    def _tap(self, name: str, layer: Layer, leaf: Leaf, version_before: int | None) -> Tensor:
        given, feature_type = leaf.tensor, self._type_of(layer.module, leaf)
        self._types[id(given)] = given, given._version, feature_type
        try:
            if not torch.is_grad_enabled():
                raise ValueError("it runs without gradients, under no_grad or in a reentrant checkpoint")
            action, notes = self._spaces.action(layer, feature_type, tuple(given.shape))
        except ValueError as error:
            self.left_out[layer] = str(error).rstrip(".")
            return given
        # The caller of a layer that works in place may go on with the tensor that it passed in.
        in_place = version_before not in (None, given._version) and given._base is None and given.requires_grad
        copy = (
            given if in_place else (given if given.requires_grad else given.detach().requires_grad_()).clone()
        )
        self._types[id(copy)] = copy, copy._version, feature_type
        if self.is_recording:
            value = given.detach().clone() if self._keep_values else None
            self.found.append(
                Tap(name, layer, get_gradient_edge(copy), len(copy), copy.dtype, action, notes, value)
            )
            if version_before is not None and not in_place:
                self._aliases.append((name, given, given._version, copy))
        return copy

    def _note_type(self, module: nn.Module, args: Any, result: Any) -> None:
        if isinstance(result, Tensor) and (declared := declared_type(module, self._plugins, ())) is not None:
            self._types[id(result)] = result, result._version, declared

    def _type_of(self, module: nn.Module, leaf: Leaf) -> Any:
        _, version, passed_on = self._types.get(id(leaf.tensor), (None, None, None))
        declared = declared_type(module, self._plugins, leaf.path)
        kinds = (leaf.feature_type, declared, passed_on if version == leaf.tensor._version else None)
        return next((kind for kind in kinds if kind is not None), None)


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _tensors_in(value: Any) -> list[Leaf]:
    try:
        return leaves(value)
    except ValueError:  # A wrapper that its plugin refuses to open.
        return []
