"""gbias's own networks, which state their space and depth."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from gbias.groups import SampledGroup
from gbias.plugin import Plugin


class Declared(nn.Module):
    """Has `depth` weighted layers. It takes signals on `group`, unless it states another space."""

    group: SampledGroup
    depth: int

    def _input_space(self) -> Any:
        """What `gbias.as_space` takes, or None if no one group acts on the input."""
        return self.group

    def _output_space(self) -> Any:
        return None

    def _layer_spaces(self) -> list[tuple[nn.Module, Any]]:
        return []


class DeclaredPlugin(Plugin):
    def input_types(self, module: nn.Module) -> Sequence[Any]:
        space = module._input_space() if isinstance(module, Declared) else None
        return () if space is None else (space,)

    def output_type(self, module: nn.Module) -> Any:
        return module._output_space() if isinstance(module, Declared) else None

    def is_layer(self, module: nn.Module) -> bool | None:
        return isinstance(module, Declared) or None
