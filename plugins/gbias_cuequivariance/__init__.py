"""gbias's adapter for cuEquivariance, whose irreps are e3nn's in either of two layouts."""

from collections.abc import Sequence
from functools import lru_cache

import cuequivariance as cue
from torch.nn import Module

from gbias.plugin import Plugin
from gbias.spaces import Space, from_irreps

__all__: list[str] = []

_space_of = lru_cache(maxsize=64)(from_irreps)


class CuequivariancePlugin(Plugin):
    """Reads cuEquivariance's irreps and torch modules. gbias loads it by itself."""

    def as_space(self, value: object) -> Space | None:
        if isinstance(value, cue.IrrepsAndLayout):
            return _space(value.irreps, value.layout)
        return _space(value, cue.get_layout_scope(raising=False)) if isinstance(value, cue.Irreps) else None

    def is_constant(self, value: object) -> bool:
        """Irreps, layouts and the descriptions of tensor products."""
        return True

    def input_types(self, module: Module) -> Sequence[Space]:
        if _kind(module) == "SphericalHarmonics":
            return (_space_of("1o"),)
        found = (_declared(module, port, "source") for port in ("in", "in1", "in2"))
        return [space for space in found if space is not None]

    def output_type(self, module: Module) -> Space | None:
        if _kind(module) == "SphericalHarmonics":
            return _space_of("+".join(f"{degree}y" for degree in vars(module)["ls"]))
        return _declared(module, "out", "target")

    def is_layer(self, module: Module) -> bool | None:
        kind = _kind(module)
        if kind in (
            "Linear",
            "ChannelWiseTensorProduct",
            "FullyConnectedTensorProduct",
            "SymmetricContraction",
        ):
            return True
        return False if kind == "BatchNorm" else None


def _kind(module: Module) -> str | None:
    """By name, since the irreps can be installed without the modules."""
    bases = type(module).__mro__
    return next((base.__name__ for base in bases if base.__module__.startswith("cuequivariance_torch")), None)


def _declared(module: Module, port: str, end: str) -> Space | None:
    """A module transposes from and to the caller's layout."""
    if _kind(module) == "BatchNorm":
        return _space(module.irreps, module.layout) if port in ("in", "out") else None
    irreps, transpose = (getattr(module, f"{name}_{port}", None) for name in ("irreps", "transpose"))
    return _space(irreps, getattr(transpose, end)) if _kind(module) and irreps and transpose else None


def _space(irreps: cue.Irreps, layout: cue.IrrepsLayout | None) -> Space:
    if not issubclass(irreps.irrep_class, cue.O3 | cue.SO3):
        raise ValueError(f"Expected irreps of O3 or SO3, not {irreps.irrep_class.__name__}.")
    if layout is None and not irreps.layout_insensitive():
        raise ValueError(
            f"The irreps {irreps} do not say their layout. Pass cue.IrrepsAndLayout(irreps, cue.ir_mul), "
            "or the same with cue.mul_ir."
        )
    text = "+".join(f"{copies}x{irrep.l}{'eo'[getattr(irrep, 'p', 1) < 0]}" for copies, irrep in irreps)
    group = "O(3)" if issubclass(irreps.irrep_class, cue.O3) else "SO(3)"
    return _space_of(text, group, layout="ir_mul" if layout == cue.ir_mul else "mul_ir")
