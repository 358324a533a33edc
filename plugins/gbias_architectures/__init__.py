"""gbias's adapters for libraries of whole models: which of their modules are layers, and what those return."""

from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from types import ModuleType

from torch import Tensor
from torch.nn import Module

from gbias.plugin import Plugin, Potential
from gbias.rules import Rule, Tie
from gbias.spaces import Space, from_irreps, rearranged


@lru_cache(maxsize=16)
def _messages(harmonics: str, layout: str) -> Space:
    """MACE's are (nodes, channels, harmonics), or with cuEquivariance's layout (nodes, harmonics, channels)."""
    return rearranged(from_irreps(harmonics), "n c m -> n c m" if layout == "mul_ir" else "n m c -> n c m")


def _kinds(module: Module, library: str) -> list[str]:
    """The names of its classes in that library. Importing them would load all of the library's models."""
    return [kind.__name__ for kind in type(module).__mro__ if kind.__module__.partition(".")[0] == library]


class TransformersPlugin(Plugin):
    def is_layer(self, module: Module) -> bool | None:
        """Scales, class tokens and tables of positions are no layers. Stacked experts' matrices are unknown."""
        if not (kinds := _kinds(module, "transformers")) or not type(module).__module__.startswith(
            "transformers"
        ):
            return None
        if "Conv1D" in kinds:
            return True
        own = module.named_parameters(recurse=False)
        is_plain = all(
            w.squeeze().ndim < 2 or any(word in name for word in ("pos", "token", "bias")) for name, w in own
        )
        return False if is_plain else None


class MacePlugin(Plugin):
    def output_type(self, module: Module) -> object:
        kinds = _kinds(module, "mace")
        if "EquivariantProductBasisBlock" in kinds:
            linear = module.get_submodule("linear")
            if not _kinds(linear, "cuequivariance_torch"):
                return linear.irreps_out
            from gbias_cuequivariance import CuequivariancePlugin

            return CuequivariancePlugin().output_type(linear)
        reshape = getattr(module, "reshape", None) if "InteractionBlock" in kinds else module
        if reshape is None or "reshape_irreps" not in _kinds(reshape, "mace"):
            return None
        layout = getattr(getattr(reshape, "cueq_config", None), "layout_str", "mul_ir")
        return _messages("+".join(str(irrep) for _, irrep in vars(reshape)["irreps"]), layout)

    def is_layer(self, module: Module) -> bool | None:
        kinds = _kinds(module, "mace")
        is_radial = kinds and kinds[0].endswith(("Basis", "Transform"))
        return True if "Contraction" in kinds else False if is_radial else None

    def rule(self, module: Module) -> Rule | None:
        return _for_mace().rule_for(module)

    def ties(self, module: Module) -> Sequence[Tie]:
        return _for_mace().ties_in(module)

    def update_widths(self, module: Module, inputs: Tensor | None, outputs: Tensor | None) -> None:
        _for_mace().update_irreps(module)

    def potential(self, value: object, head: str | None) -> Potential | None:
        return _for_mace().read(value, head)


def _for_mace() -> ModuleType:
    """Not at the top, since each library's adapter must load without the others."""
    return import_module("gbias_architectures._mace")


def _for_sevennet() -> ModuleType:
    return import_module("gbias_architectures._sevennet")


class SevenNetPlugin(Plugin):
    def ties(self, module: Module) -> Sequence[Tie]:
        return _for_sevennet().ties_in(module)

    def potential(self, value: object, head: str | None) -> Potential | None:
        return _for_sevennet().read(value, head)

    def is_layer(self, module: Module) -> bool | None:
        """Its weighted layers are e3nn's."""
        is_scale = any(kind.endswith(("Basis", "Rescale", "Convolution")) for kind in _kinds(module, "sevenn"))
        return False if is_scale else None
