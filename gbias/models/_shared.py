"""What a copy shares with its model: whatever never changes, or cannot be copied."""

import sys
import sysconfig
import weakref
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.plugin import first_answer

CachedFunction = type(lru_cache(print))

_SHARED_HOMES = (
    # Objects that never change.
    *("enum", "typing", "sympy", "torch.fx", "torch.jit", "gbias"),
    # Those that cannot be copied: locks, files, connections, compilers, data, trainers and loggers.
    *("threading", "queue", "logging", "multiprocessing", "concurrent", "asyncio", "socket", "_io", "tempfile"),
    *(
        "torch.distributed",
        "torch.cuda",
        *torch_internals.HOMES_OF_COMPILERS,
        "triton",
        "numba",
        "torch.utils.data",
        "datasets",
    ),
    *("lightning", "pytorch_lightning", "transformers.trainer", "accelerate.accelerator", "accelerate.state"),
    *("torch.utils.tensorboard", "tensorboardX", "wandb", "mlflow", "tqdm"),
)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), "<frozen")


def is_shared(value: Any, follows_globals: bool) -> bool:
    kind: Any = type(value)
    if kind is FunctionType:
        if follows_globals and is_users(value):
            return not reaches_state(value)
        return _is_importable(value) or not (value.__closure__ or value.__defaults__ or is_users(value))
    if kind is CachedFunction:
        return is_shared(value.__wrapped__, follows_globals) or (not follows_globals and _is_importable(value))
    if kind in weakref.ProxyTypes or issubclass(kind, nn.Module | Tensor):
        return False
    return _is_shared_kind(kind) or bool(first_answer("is_constant", value))


@lru_cache(maxsize=1024)
def _is_shared_kind(kind: Any) -> bool:
    """One with a `__del__` owns a resource, which its copy would release."""
    if issubclass(kind, type | ModuleType | CodeType) or hasattr(kind, "__del__"):
        return True
    if kind.__module__ in torch_internals.NATIVE_HOMES or (kind.__module__, kind.__name__) == (
        "numpy",
        "memmap",
    ):
        return kind is not torch.Generator
    homes = [f"{base.__module__}." for base in kind.__mro__ if base.__name__ not in ("Generic", "Protocol")]
    is_listed = any(home.startswith(f"{shared}.") for home in homes for shared in _SHARED_HOMES)
    return is_listed and not hasattr(kind, "_holds_modules")


def is_users(value: Any) -> bool:
    """Whether a class or function is outside gbias and the installed libraries."""
    home = value.__module__ or ""
    if home == "builtins" or home.startswith(("gbias.", "gbias_")):
        return False
    return home == "__main__" or is_users_file(getattr(sys.modules.get(home), "__file__", None) or "")


def is_users_file(path: str) -> bool:
    return not (path.startswith(_LIBRARY_FOLDERS) or "site-packages" in path or "dist-packages" in path)


def _is_importable(function: Any) -> bool:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def reaches_state(function: FunctionType) -> bool:
    """Whether it refers to anything but Python modules, classes and the functions of libraries."""
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    has_mutable_default = any(type(each) not in (type(None), bool, int, float, str) for each in defaults)
    if has_mutable_default or set(function.__code__.co_freevars) - {"__class__"} or vars(function):
        return True
    named = [function.__globals__.get(name, sys) for name in names_in(function.__code__)]
    return not all(
        issubclass(type(each), type | ModuleType) or (type(each) is FunctionType and not is_users(each))
        for each in named
    )


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> list[str]:
    """A comprehension or an inner function has code of its own."""
    inner = (part for part in code.co_consts if type(part) is CodeType)
    return [*code.co_names, *(name for part in inner for name in names_in(part))]
