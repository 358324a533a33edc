"""gbias's adapter for e3nn."""

import copy
from collections.abc import Sequence
from functools import lru_cache

from e3nn import nn, o3
from torch import Tensor
from torch.nn import Module

from gbias.groups import SampledGroup, so3
from gbias.plugin import Plugin
from gbias.rules import Rule, Tie
from gbias.spaces import Action, Space, from_irreps, regular, sphere
from gbias_e3nn._convert import (
    band_of,
    export_coefficients,
    export_rotations,
    import_coefficients,
    import_rotations,
)
from gbias_e3nn._rules import rule_for, ties_in, update_irreps

__all__ = ["export_coefficients", "export_rotations", "import_coefficients", "import_rotations"]

# The names under which e3nn's modules, and those written in their style, declare their arguments.
_DECLARATIONS = (("irreps_in1", "irreps_in2"), ("irreps_in",), ("irreps_node_input",))

_space_of = lru_cache(maxsize=64)(from_irreps)


def _in_e3nn_frame(action: Action) -> Action:
    """Its polar axis is e3nn's y."""
    action = copy.copy(action)
    action.frame = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    return action


@lru_cache(maxsize=8)
def _sphere_of(max_degree: int, grid_shape: tuple[int, int]) -> Action:
    return _in_e3nn_frame(sphere(max_degree, grid_shape=grid_shape))


class E3nnPlugin(Plugin):
    """Reads e3nn's irreps, grids and modules. gbias loads it by itself."""

    def as_group(self, value: object) -> SampledGroup | None:
        """O(3) limited to some irreps, or SO(3) on the grid of an `SO3Grid`."""
        if isinstance(value, o3.SO3Grid):
            # It does not keep its lmax, but has (lmax + 1)(2 lmax + 1)(2 lmax + 3) / 3 features.
            degree = round((0.75 * value.D.shape[-1]) ** (1 / 3)) - 1
            return so3(degree, grid_shape=(value.res_alpha, value.res_beta, value.res_gamma))
        return band_of(o3.Irreps(value)) if isinstance(value, o3.Irreps | o3.Irrep) else None

    def as_space(self, value: object) -> Space | None:
        if isinstance(value, o3.ToS2Grid | o3.FromS2Grid):
            return _sphere_of(value.lmax, grid_shape=(value.res_beta, value.res_alpha))
        if isinstance(value, o3.SO3Grid) and (group := self.as_group(value)):
            return _in_e3nn_frame(regular(group, side="right"))
        if isinstance(value, _Voxels):
            raise ValueError(
                "e3nn's voxel convolutions keep their irreps on axis 1 of a grid, which gbias does not read. "
                'Pass space=, such as spaces.image("p4m") for the last two axes of scalar channels.'
            )
        return _space_of(str(value)) if isinstance(value, o3.Irreps | o3.Irrep) else None

    def is_constant(self, value: object) -> bool:
        """Irreps and instructions."""
        return isinstance(value, tuple)

    def input_types(self, module: Module) -> Sequence[object]:
        if isinstance(module, nn.BatchNorm | nn.Dropout):
            return (module.irreps,)
        if isinstance(module, o3.FromS2Grid):
            return (module,)
        if isinstance(module, o3.ToS2Grid):
            return (o3.Irreps.spherical_harmonics(module.lmax),)
        if isinstance(module, nn.SO3Activation):
            return (_wigner_features(module.lmax_in),)
        if isinstance(module, o3.TensorSquare):  # Its second argument is the weights.
            return (module.irreps_in,)
        if isinstance(module, o3.ReducedTensorProducts):
            return module.irreps_in
        if _takes_voxels(module):
            return (_Voxels(module.irreps_in),) if hasattr(module, "irreps_in") else ()
        for names in _DECLARATIONS:
            declared = [getattr(module, name, None) for name in names]
            if all(isinstance(irreps, o3.Irreps) for irreps in declared):
                return declared
        return ()

    def output_type(self, module: Module) -> object:
        if isinstance(module, nn.BatchNorm | nn.Dropout):
            return module.irreps
        if isinstance(module, o3.ToS2Grid):
            return module
        if isinstance(module, o3.FromS2Grid):
            return o3.Irreps.spherical_harmonics(module.lmax)
        if isinstance(module, nn.SO3Activation):
            return _wigner_features(module.lmax_out)
        if isinstance(parts := getattr(module, "irreps_outs", None), tuple):
            return parts[0] if len(parts) == 1 else dict(enumerate(parts))
        for name in ("irreps_out", "irreps_node_output"):
            declared = getattr(module, name, None)
            if isinstance(declared, o3.Irreps):
                return _Voxels(declared) if _takes_voxels(module) else declared
            if isinstance(declared, dict):
                return {key: irreps for key, irreps in declared.items() if isinstance(irreps, o3.Irreps)}
        return None

    def is_layer(self, module: Module) -> bool | None:
        if isinstance(module, o3.Linear | o3.TensorProduct):
            return bool(module.weight_numel)
        if isinstance(module, nn._fc._Layer):  # One of a FullyConnectedNet's, which has no public name.
            return True
        return False if isinstance(module, nn.BatchNorm | nn.NormActivation) else None

    def lacks_parity(self, module: Module) -> bool:
        """Such a model calls its edges even vectors."""
        return isinstance(module, o3.SphericalHarmonics) and str(module.irreps_in) == "1x1e"

    def rule(self, module: Module) -> Rule | None:
        return rule_for(module)

    def ties(self, module: Module) -> Sequence[Tie]:
        return ties_in(module)

    def update_widths(self, module: Module, inputs: Tensor | None, outputs: Tensor | None) -> None:
        update_irreps(module, inputs, outputs)

    def notation(self, feature_type: object) -> tuple[str, dict[str, str]] | None:
        if not isinstance(feature_type, o3.Irreps):
            return None
        labels = ((label, irrep) for _, irrep in feature_type for label in (str(irrep), f"l={irrep.l}"))
        return "+", {label: f"{{}}x{irrep}" for label, irrep in labels}


def _wigner_features(max_degree: int) -> Space:
    """The entries of the Wigner matrices, row by row. They have no parity."""
    return _space_of("+".join(f"{2 * degree + 1}x{degree}e" for degree in range(max_degree + 1)), "SO(3)")


def _takes_voxels(module: Module) -> bool:
    homes = (base.__module__ for base in type(module).__mro__)
    return any(home.startswith("e3nn.") and "voxel" in home for home in homes)


class _Voxels(o3.Irreps):
    """Irreps that do not stand on the last axis."""
