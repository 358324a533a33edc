"""What a model or a function refers to: modules, and the objects, closures and globals that lead to some."""

import enum
import gc
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gbias.common import torch_internals
from gbias.plugin import has_plugin

Value = TypeVar("Value")

ATOMS = frozenset({type(None), bool, int, float, str, bytes, type})
HOLDERS = frozenset({dict, OrderedDict, defaultdict, list, deque, set})
SEQUENCES = (list, tuple, deque, set, frozenset)
PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
MOST_SEARCHED = 10_000

_REACH = 5  # Through so many plain objects or global functions a reference is followed.
_OPEN = {"__main__", "builtins", "collections", "functools", "types", "weakref", "argparse"}
_CLOSED = {
    "torch",
    "numpy",
    "gbias",
    "lightning",
    "pytorch_lightning",
    "accelerate",
    *sys.stdlib_module_names,
} - _OPEN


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


def uncompiled(model: Value) -> Value:
    return getattr(model, torch_internals.COMPILED_CHILD, model)


def without_parallel(model: Any) -> Any:
    return inner.module if isinstance(inner := uncompiled(model), PARALLEL) else model


def modules_named_by(function: object) -> list[nn.Module]:
    """The outermost of the nearest ones."""
    for reach in range(1, _REACH + 1):
        if found := [part for part in reachable(function, reach) if is_module(part)]:
            inner = {id(part) for module in found for part in list(modules_of(module).values())[1:]}
            return [module for module in found if id(module) not in inner]
    return []


def is_module(value: object) -> bool:
    """A weak proxy would pass `isinstance`."""
    return issubclass(type(value), nn.Module)


def home_of(value: object) -> str:
    return getattr(value, "__module__", None) or ""


def is_users(value: object) -> bool:
    """Whether a class or function is outside the libraries whose objects never lead back to the model."""
    library = home_of(value).partition(".")[0]
    return library not in _CLOSED and not has_plugin(library)


@lru_cache(maxsize=256)
def is_searched(kind: Any) -> bool:
    is_closed = issubclass(kind, (nn.Module, Tensor, type, ModuleType, enum.Enum))
    is_foreign = not is_users(kind) or any(has_plugin(home_of(base).partition(".")[0]) for base in kind.__mro__)
    return kind is RemovableHandle or hasattr(kind, "_holds_modules") or not (is_closed or is_foreign)


def reachable(start: object, reach: int = _REACH) -> Iterator[Any]:
    seen, pending = {id(start)}, deque([(start, reach)])
    while pending:
        value, left = pending.popleft()
        yield value
        kind: Any = type(value)
        near, far = _parts(value) if is_searched(kind) and len(seen) < MOST_SEARCHED else ([], [])
        for parts, cost in ((near, 0), (far if left else [], 1)):
            for part in parts:
                if type(part) not in ATOMS and id(part) not in seen:
                    seen.add(id(part))
                    pending.append((part, left - cost))


def _parts(value: Any) -> tuple[list[object], list[object]]:
    """What the value refers to. Following the second kind uses up some of the reach."""
    kind = type(value)
    if kind is FunctionType:
        named = globals_of(value).values()
        held = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
        return [*held, *(p for p in named if type(p) is not FunctionType)], [
            p for p in named if type(p) is FunctionType
        ]
    if kind is MethodType:
        return [value.__self__, value.__func__], []
    if kind is CellType:
        return gc.get_referents(value), []
    if kind is weakref.ref or kind in weakref.ProxyTypes:
        return [referent_of(value)], []
    if issubclass(kind, partial):
        return [value.func, value.args, value.keywords], []
    # Past any iteration of a subclass's own.
    held = gc.get_referents(value) if issubclass(kind, (dict, *SEQUENCES)) else []
    return held if len(held) <= MOST_SEARCHED else [], [
        *getattr(value, "__dict__", {}).values(),
        *slots_of(value).values(),
    ]


def referent_of(weak: Any) -> Any:
    with suppress(ReferenceError):
        return weak() if type(weak) is weakref.ref else weak.__repr__.__self__
    return None


def slots_of(value: object) -> dict[MemberDescriptorType, object]:
    filled = {}
    kind: Any = type(value)
    for slot in _slots_in(kind):
        with suppress(AttributeError):
            filled[slot] = slot.__get__(value)
    return filled


@lru_cache(maxsize=256)
def _slots_in(kind: Any) -> list[MemberDescriptorType]:
    members = (part for base in kind.__mro__ if "__slots__" in vars(base) for part in vars(base).values())
    return [member for member in members if type(member) is MemberDescriptorType]


def globals_of(function: FunctionType) -> dict[str, object]:
    known = function.__globals__ if is_users(function) else {}
    return {name: known[name] for name in names_in(function.__code__) if name in known}


def methods_in_use(kind: type) -> dict[str, FunctionType]:
    """The user's own that `forward` and `train` lead to. One may name the model as a global."""
    known = {
        name: part for base in reversed(kind.__mro__) if is_users(base) for name, part in vars(base).items()
    }
    names = ["forward", "train"]
    for name in names:
        if type(known.get(name)) is FunctionType:
            names += {*names_in(known[name].__code__)} - {*names}
    return {
        name: known[name]
        for name in names
        if type(known.get(name)) is FunctionType and getattr(kind, name) is known[name]
    }


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> list[str]:
    """A comprehension or an inner function has code of its own."""
    inner = (part for part in code.co_consts if type(part) is CodeType)
    return [*code.co_names, *(name for part in inner for name in names_in(part))]
