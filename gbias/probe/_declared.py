"""gbias's own networks, which state their space and depth."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from gbias.groups import SampledGroup
from gbias.plugin import Plugin


class Declared(nn.Module):
    """Takes signals on `group` through `depth` weighted layers."""

    group: SampledGroup
    depth: int


class DeclaredPlugin(Plugin):
    def input_types(self, module: nn.Module) -> Sequence[Any]:
        return (module.group,) if isinstance(module, Declared) else ()

    def is_layer(self, module: nn.Module) -> bool | None:
        return isinstance(module, Declared) or None
