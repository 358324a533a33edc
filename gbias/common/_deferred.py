"""An import that waits for its first use, so that naming a group and its irreps does not wait for torch."""

import sys
from importlib import import_module
from types import ModuleType


def import_on_use(name: str, namespace: dict[str, object]) -> ModuleType:
    """The module, or a stand-in whose first use imports it and puts it in its own place in `namespace`.

    Unlike importlib's LazyLoader it leaves sys.modules alone. Threads wait on the import's own lock.
    """
    if name in sys.modules:
        return import_module(name)

    def forward(attribute: str) -> object:
        namespace[name] = module = import_module(name)
        return getattr(module, attribute)

    stand_in = ModuleType(name)  # No subclass, so that torch.compile reads it as it reads any module.
    vars(stand_in)["__getattr__"] = forward
    return stand_in
