"""The paths that models saved whole by the first release name, for classes that now live elsewhere."""

import sys
from importlib import import_module
from types import ModuleType

_FINITE = "abelian base dihedral enumerated orbits product semidirect symmetric"

_HOMES = {
    "_tensors": "common._tensors",
    **{f"groups._{name}": f"groups.finite._{name}" for name in _FINITE.split()},
    **{f"groups._{name}": f"groups.lie._{name}" for name in ("circle", "quadrature", "rotations", "su2")},
    **{f"groups._{name}": "groups._group" for name in ("band", "compact", "sampled")},
    "groups._lie": "groups.lie._base",
    "groups._wigner": "groups.lie._wigner",
    "probe": "training",
    "probe._attach": "training._hook",
    **{f"spaces._{name}": "spaces._periodic" for name in ("frequencies", "hartley")},
    "spaces._right_regular": "spaces._regular",
    "spaces._sphere_vectors": "spaces._sphere",
    "tn._lie": "spaces._movers",
    "tn._movers": "spaces._movers",
}


class _Moved(ModuleType):
    """Imports the new home on first use."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(f"gbias.{_HOMES[self.__name__.removeprefix('gbias.')]}"), name)


def keep_models_loading() -> None:
    sys.modules.update({f"gbias.{path}": _Moved(f"gbias.{path}") for path in _HOMES})
