"""What the adapters for escnn and for its forerunner e2cnn share. It imports neither, and is not for users."""

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from gbias import spaces
from gbias.groups import SampledGroup
from gbias.plugin import Plugin

# Each library has its own class for these.
FieldType: TypeAlias = Any
Representation: TypeAlias = Any
GroupElement: TypeAlias = Any
Layer: TypeAlias = Any

_STALE = (
    "the filters that {} cached at eval() no longer match the weights. The figures are those of the cached "
    "filters, which the model now computes with. model.train(); model.eval() refreshes them."
)


class SteerablePlugin(Plugin):
    """`nn` is the library's package of modules, and `basis` the class of those that expand its weights."""

    nn: ModuleType
    basis: type

    def unwrap(self, value: object) -> tuple[Tensor, FieldType] | None:
        return (value.tensor, value.type) if isinstance(value, self.nn.GeometricTensor) else None

    def wrap(self, tensor: Tensor, feature_type: FieldType) -> object:
        axes = feature_type.gspace.dimensionality
        if tensor.ndim != 2 + axes or tensor.shape[1] != feature_type.size:
            expected = ", ".join(["batch", str(feature_type.size), *["depth", "height", "width"][3 - axes :]])
            raise ValueError(
                f"Wrong shape for the field type {feature_type}: expected ({expected}), "
                f"received {tuple(tensor.shape)}."
            )
        return self.nn.GeometricTensor(tensor, feature_type)

    def is_constant(self, value: object) -> bool:
        """Groups, representations and field types, which are compared by identity."""
        return not isinstance(value, self.nn.GeometricTensor)

    def input_types(self, module: Module) -> Sequence[FieldType]:
        declared = module.in_type if isinstance(module, self.nn.EquivariantModule) else None
        types = declared if isinstance(declared, tuple | list) else (declared,)
        return types if all(isinstance(each, self.nn.FieldType) for each in types) else ()

    def takes_wrapped(self, module: Module) -> bool:
        # A user's own subclass may well take a plain tensor and wrap it itself.
        first = next(iter(inspect.signature(module.forward).parameters.values()), None)
        annotated = first is not None and "GeometricTensor" in str(first.annotation)
        return annotated or type(module).forward.__module__.startswith(self.nn.__name__)

    def is_layer(self, module: Module) -> bool | None:
        if self._expands_weights(module):
            return True
        is_norm_or_gate = type(module).__module__.startswith(
            tuple(f"{self.nn.__name__}.modules.{kind}" for kind in ("batchnormalization", "nonlinearities"))
        )
        return False if is_norm_or_gate or isinstance(module, self.nn.MaskModule) else None

    def caveat(self, module: Module) -> str | None:
        if module.training or not self._expands_weights(module):
            return None
        cached = next((getattr(module, name) for name in ("filter", "matrix") if hasattr(module, name)), None)
        if cached is None or not hasattr(module, "expand_parameters"):
            return None
        layer: Layer = module
        with torch.no_grad():
            expanded = layer.expand_parameters()
            weight, bias = expanded if isinstance(expanded, tuple) else (expanded, None)
            is_fresh = _agree(cached, weight) and (bias is None or _agree(layer.expanded_bias, bias))
        return None if is_fresh else _STALE.format(self.nn.__name__.partition(".")[0])

    def _expands_weights(self, module: Module) -> bool:
        if not isinstance(module, self.nn.EquivariantModule):
            return False
        # Not children(), nor a set as the memo: either would hash each basis, which is slow.
        inside = module.named_modules(memo=(), remove_duplicate=False)
        return any(isinstance(child, self.basis) and name and "." not in name for name, child in inside)


def _agree(cached: Tensor, expanded: Tensor) -> bool:
    tolerance = 16 * max(torch.finfo(cached.dtype).eps, torch.finfo(torch.float32).eps)
    return bool((cached - expanded).abs().max() <= tolerance * expanded.abs().max())


def channels_of(field_type: FieldType) -> dict[Representation, np.ndarray]:
    """Each distinct representation, with the channels of its copies."""
    starts: dict[Representation, list[int]] = {}
    for representation, start in zip(field_type.representations, field_type.fields_start, strict=True):
        starts.setdefault(representation, []).append(int(start))
    return {rep: np.add.outer(firsts, np.arange(rep.size)) for rep, firsts in starts.items()}


def on_grid(
    field_type: FieldType,
    candidates: Sequence[GroupElement],
    base_action: Callable[[GroupElement], np.ndarray],
    whole: tuple[SampledGroup, Callable[..., GroupElement]] | None,
    site: Callable[[], spaces.Action] | None = None,
) -> spaces.Space:
    """Under translations and those of the candidates that keep the grid. The others would interpolate."""
    source, axes = field_type.fibergroup, field_type.gspace.dimensionality
    # The libraries' axes are (x, y, z) with y and z pointing up. An array's are (-z, -y, x).
    to_array = np.diag([1.0, -1.0, -1.0][:axes])[::-1]

    def move(element: GroupElement) -> np.ndarray:
        return to_array @ base_action(element) @ to_array.T

    exact = [g for g in candidates if np.abs((matrix := move(g)) - matrix.round()).max() < 1e-6]
    notes = []
    if source.continuous or len(exact) < len(candidates):
        note = f"Only {len(exact)} elements of {source.name} keep the grid, so that exact subgroup is used."
        notes.append(f"{note} spaces.disc(field_type) takes the whole group." if axes == 2 else note)
    return spaces.grid(exact, move, list(channels_of(field_type).items()), notes=notes, whole=whole, site=site)
