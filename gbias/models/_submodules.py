"""A model's modules and weights, inside the wrappers of torch.compile and of data parallelism."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from gbias.common import torch_internals

PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Unwrapped(nn.Module):
    """What a copy makes of the wrapper of torch.compile or of data parallelism, which must not see our
    passes."""

    def forward(self, *args: object, **kwargs: object) -> object:
        return torch_internals.children_of(self)[0][1](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        ((key, child),) = torch_internals.children_of(self)
        return child if name == key else getattr(child, name)


def unwrap(copy: nn.Module) -> None:
    if isinstance(copy, PARALLEL) or type(copy).__name__ == "OptimizedModule":
        vars(copy).pop("forward", None)
        vars(copy)["training"] = copy.training
        object.__setattr__(copy, "__class__", Unwrapped)


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """Each once, under its first name."""
    found: dict[int, tuple[str, nn.Module]] = {}
    pending = [("", model)]
    while pending:
        name, module = pending.pop()
        if id(module) not in found:
            found[id(module)] = name, module
            prefix = f"{name}." if name else ""
            pending += [(prefix + key, child) for key, child in reversed(torch_internals.children_of(module))]
    return dict(found.values())


def weights_of(modules: Iterable[nn.Module]) -> Iterator[Tensor]:
    """Their own parameters that are real numbers."""
    stores = (torch_internals.parameters_of(module).values() for module in modules)
    return (weight for store in stores for weight in store if weight is not None and weight.is_floating_point())


def uncompiled(model: Any) -> Any:
    return getattr(model, torch_internals.COMPILED_CHILD, model)


def without_parallel(model: Any) -> Any:
    return inner.module if isinstance(inner := uncompiled(model), PARALLEL) else model


def home_of(value: object) -> str:
    return getattr(value, "__module__", None) or ""
