"""gbias's adapter for escnn."""

import inspect
from collections.abc import Sequence

import torch
from escnn import group, gspaces, nn
from escnn.nn.modules.basismanager import BasisManager
from torch import Tensor
from torch.nn import Module

from gbias.groups import SampledGroup
from gbias.plugin import Plugin
from gbias.spaces import Space
from gbias_escnn._fields import field_space
from gbias_escnn._groups import band_of, export_rotations, finite_group, import_rotations, lie_group
from gbias_escnn._vectors import export_coefficients, import_coefficients

__all__ = ["export_coefficients", "export_rotations", "import_coefficients", "import_rotations"]

_STALE = (
    "the filters that escnn cached at eval() no longer match the weights. The figures are those of the cached "
    "filters, which the model now computes with. model.train(); model.eval() refreshes them."
)


class _OnPoints(nn.FieldType):
    """The type of a field on a point cloud, whose points move when the field turns."""

    def __init__(self, field_type: nn.FieldType, coords: Tensor) -> None:
        self.__dict__.update(vars(field_type), plain=field_type, coords=coords)


class EscnnPlugin(Plugin):
    """Reads escnn's groups, field types, tensors and modules. gbias loads it by itself."""

    def as_group(self, value: object) -> SampledGroup | None:
        """A continuous group goes up to its maximum frequency, and a representation of one names a band."""
        if isinstance(value, group.Group):
            return lie_group(value) if value.continuous else finite_group(value)
        return band_of(value) if isinstance(value, group.Representation) and value.group.continuous else None

    def as_space(self, value: object) -> Space | None:
        if isinstance(value, _OnPoints):
            raise ValueError(
                "gbias reads escnn fields on a grid or with no base space, not on a point cloud. "
                "For the action on the channels alone, pass field_type.representation as the space."
            )
        if isinstance(value, group.Representation):
            return field_space(gspaces.no_base_space(value.group).type(value))
        return field_space(value) if isinstance(value, nn.FieldType) else None

    def unwrap(self, value: object) -> tuple[Tensor, nn.FieldType] | None:
        if not isinstance(value, nn.GeometricTensor):
            return None
        return value.tensor, value.type if value.coords is None else _OnPoints(value.type, value.coords)

    def wrap(self, tensor: Tensor, feature_type: nn.FieldType) -> nn.GeometricTensor:
        if isinstance(feature_type, _OnPoints):
            return nn.GeometricTensor(tensor, feature_type.plain, feature_type.coords)
        axes = feature_type.gspace.dimensionality
        if tensor.ndim != 2 + axes or tensor.shape[1] != feature_type.size:
            expected = ", ".join(["batch", str(feature_type.size), *["depth", "height", "width"][3 - axes :]])
            raise ValueError(
                f"Wrong shape for the field type {feature_type}: expected ({expected}), "
                f"received {tuple(tensor.shape)}."
            )
        return nn.GeometricTensor(tensor, feature_type)

    def input_types(self, module: Module) -> Sequence[nn.FieldType]:
        declared = module.in_type if isinstance(module, nn.EquivariantModule) else None
        types = declared if isinstance(declared, tuple | list) else (declared,)
        return types if all(isinstance(each, nn.FieldType) for each in types) else ()

    def takes_wrapped(self, module: Module) -> bool:
        # A user's own subclass may well take a plain tensor and wrap it itself.
        first = next(iter(inspect.signature(module.forward).parameters.values()), None)
        annotated = first is not None and "GeometricTensor" in str(first.annotation)
        return annotated or type(module).forward.__module__.startswith("escnn.")

    def is_layer(self, module: Module) -> bool | None:
        if _expands_weights(module):
            return True
        is_norm_or_gate = type(module).__module__.startswith(
            ("escnn.nn.modules.batchnormalization", "escnn.nn.modules.nonlinearities")
        )
        return False if is_norm_or_gate or isinstance(module, nn.MaskModule) else None

    def caveat(self, module: Module) -> str | None:
        if module.training or not _expands_weights(module):
            return None
        cached = next((getattr(module, name) for name in ("filter", "matrix") if hasattr(module, name)), None)
        if cached is None or not hasattr(module, "expand_parameters"):
            return None
        layer: nn.EquivariantModule = module
        with torch.no_grad():
            expanded = layer.expand_parameters()
            weight, bias = expanded if isinstance(expanded, tuple) else (expanded, None)
            is_fresh = _agree(cached, weight) and (bias is None or _agree(layer.expanded_bias, bias))
        return None if is_fresh else _STALE


def _expands_weights(module: Module) -> bool:
    if not isinstance(module, nn.EquivariantModule):
        return False
    # Not children(), nor a set as the memo: either would hash each basis, which is slow.
    inside = module.named_modules(memo=(), remove_duplicate=False)
    return any(isinstance(child, BasisManager) and name and "." not in name for name, child in inside)


def _agree(cached: Tensor, expanded: Tensor) -> bool:
    tolerance = 16 * max(torch.finfo(cached.dtype).eps, torch.finfo(torch.float32).eps)
    return bool((cached - expanded).abs().max() <= tolerance * expanded.abs().max())
