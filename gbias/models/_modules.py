"""Walks over a model by identity. Torch's own hash each module, which takes milliseconds for escnn's bases."""

from collections.abc import Iterable, Iterator

from torch import Tensor, nn


def children_of(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((name, child) for name, child in module._modules.items() if child is not None)


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """Each once, under its first name."""
    found: dict[int, tuple[str, nn.Module]] = {}
    pending = [("", model)]
    while pending:
        name, module = pending.pop()
        if id(module) not in found:
            found[id(module)] = name, module
            prefix = f"{name}." if name else ""
            pending += reversed([(prefix + key, child) for key, child in children_of(module)])
    return dict(found.values())


def weights_of(modules: Iterable[nn.Module]) -> Iterator[Tensor]:
    """Their own parameters that are real numbers."""
    stores = (module._parameters.values() for module in modules)
    return (weight for store in stores for weight in store if weight is not None and weight.is_floating_point())
