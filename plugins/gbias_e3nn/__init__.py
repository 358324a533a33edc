"""gbias's adapter for e3nn."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from e3nn import nn, o3
from torch.nn import Module

from gbias.plugin import Plugin
from gbias.spaces import Space, from_irreps

__all__ = ["E3nnPlugin"]

# The names under which e3nn's modules, and those written in their style, declare their arguments.
_DECLARATIONS = (("irreps_in1", "irreps_in2"), ("irreps_in",), ("irreps_node_input",))

_space_of = lru_cache(maxsize=64)(from_irreps)


class E3nnPlugin(Plugin):
    def as_space(self, value: Any) -> Space | None:
        if isinstance(value, _Voxels):
            raise ValueError(
                "e3nn's voxel convolutions keep their irreps on axis 1 of a grid, which gbias does not read. "
                'Pass space=, such as spaces.image("p4m") for the last two axes of scalar channels.'
            )
        return _space_of(str(value)) if isinstance(value, o3.Irreps | o3.Irrep) else None

    def input_types(self, module: Module) -> Sequence[Any]:
        if isinstance(module, nn.BatchNorm | nn.Dropout):
            return (module.irreps,)
        if type(module).__module__.startswith("e3nn.") and "voxel" in type(module).__module__:
            return (_Voxels(module.irreps_in),) if hasattr(module, "irreps_in") else ()
        for names in _DECLARATIONS:
            declared = [getattr(module, name, None) for name in names]
            if all(isinstance(irreps, o3.Irreps) for irreps in declared):
                return declared
        return ()

    def is_layer(self, module: Module) -> bool | None:
        if isinstance(module, o3.Linear | o3.TensorProduct):
            return bool(module.weight_numel)
        if isinstance(module, nn._fc._Layer):
            return True
        return False if isinstance(module, nn.BatchNorm | nn.NormActivation) else None


class _Voxels(o3.Irreps):
    """Irreps that do not stand on the last axis."""
