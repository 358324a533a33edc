"""gbias's adapter for escnn."""

from escnn import group, gspaces, nn
from escnn.nn.modules.basismanager import BasisManager
from torch import Tensor
from torch.nn import Module

from gbias.groups import SampledGroup
from gbias.rules import Rule
from gbias.spaces import Space
from gbias_escnn._fields import field_space
from gbias_escnn._groups import band_of, export_rotations, finite_group, import_rotations, lie_group
from gbias_escnn._rules import rule_for, update_types
from gbias_escnn._vectors import export_coefficients, import_coefficients, labels_of
from gbias_steerable import FieldType, SteerablePlugin

__all__ = ["export_coefficients", "export_rotations", "import_coefficients", "import_rotations"]


class _OnPoints(nn.FieldType):
    """The type of a field on a point cloud, whose points move when the field turns."""

    def __init__(self, field_type: nn.FieldType, coords: Tensor) -> None:
        self.__dict__.update(vars(field_type), plain=field_type, coords=coords)


class EscnnPlugin(SteerablePlugin):
    """Reads escnn's groups, field types, tensors and modules. gbias loads it by itself."""

    nn, basis = nn, BasisManager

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

    def unwrap(self, value: object) -> tuple[Tensor, FieldType] | None:
        if not isinstance(value, nn.GeometricTensor):
            return None
        return value.tensor, value.type if value.coords is None else _OnPoints(value.type, value.coords)

    def wrap(self, tensor: Tensor, feature_type: FieldType) -> object:
        if isinstance(feature_type, _OnPoints):
            return nn.GeometricTensor(tensor, feature_type.plain, feature_type.coords)
        return super().wrap(tensor, feature_type)

    def rule(self, module: Module) -> Rule | None:
        return rule_for(module)

    def update_widths(self, module: Module, inputs: Tensor | None, outputs: Tensor | None) -> None:
        update_types(module, inputs, outputs)

    def notation(self, feature_type: object) -> tuple[str, dict[str, str]] | None:
        """As the list that a `FieldType` takes."""
        if not isinstance(feature_type, nn.FieldType):
            return None
        terms = {
            label: f"{{}} * [gspace.irrep({', '.join(map(str, id))})]"
            for id, label in labels_of(feature_type).items()
        }
        return " + ", terms
