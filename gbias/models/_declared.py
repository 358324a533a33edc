"""gbias's own networks, which state their space and depth."""

from collections.abc import Iterable, Sequence

from torch import nn

from gbias.groups import SampledGroup
from gbias.plugin import Plugin
from gbias.spaces import Space, SpaceLike


class Declared(nn.Module):
    """Has `depth` weighted layers. It takes signals on `group`, unless it states another space."""

    group: SampledGroup
    depth: int

    def _input_space(self) -> SpaceLike | None:
        """None if no one group acts on the input."""
        return self.group

    def _output_space(self) -> Space | None:
        return None

    def _layer_spaces(self) -> list[tuple[nn.Module, Space | None]]:
        return []


class DeclaredPlugin(Plugin):
    """A layer's space is asked of the networks among `modules` first, since it may also serve in others."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._spaces: dict[int, list[Space | None]] = {}
        for network in modules:
            for layer, space in network._layer_spaces() if isinstance(network, Declared) else ():
                self._spaces.setdefault(id(layer), []).append(space)

    def input_types(self, module: nn.Module) -> Sequence[SpaceLike]:
        space = module._input_space() if isinstance(module, Declared) else None
        return () if space is None else (space,)

    def output_type(self, module: nn.Module) -> Space | None:
        spaces = self._spaces.get(id(module), [module._output_space()] if isinstance(module, Declared) else [])
        return spaces[0] if len(spaces) == 1 else None

    def is_layer(self, module: nn.Module) -> bool | None:
        return isinstance(module, Declared) or None
