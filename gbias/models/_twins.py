"""Twins of a model's modules, and of the hooks and functions that refer to them. The originals are only read.

A deep copy would not do. It takes far longer, fails on much that models hold, and leaves functions as they are,
so that a hook's closure would still act on the user's model.
"""

import copy
import gc
import random
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gbias.common import torch_internals
from gbias.plugin import has_plugin

Value = TypeVar("Value")

NEAR, FAR = 1, 5
"""Through how many plain objects or global functions a reference to the model is followed."""

_ATOMS = frozenset({type(None), bool, int, float, str, bytes, type})
_HOLDERS = frozenset({dict, OrderedDict, defaultdict, list, deque, set})
_GENERATORS = frozenset({torch.Generator, random.Random, np.random.RandomState, np.random.Generator})
_SEQUENCES = (list, tuple, deque, set, frozenset)
_LIBRARIES = ("torch", "numpy", "gbias")
_TORCH_STORES = frozenset(name for name, value in vars(nn.Module()).items() if type(value) in _HOLDERS)
_KEYS = object()
_LONGEST_SEARCHED = 10_000
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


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
    return inner.module if isinstance(inner := uncompiled(model), _PARALLEL) else model


def modules_named_by(function: object) -> list[nn.Module]:
    """The outermost of the nearest ones."""
    for reach in range(NEAR, FAR + 1):
        if found := [part for part in _reachable(function, reach) if isinstance(part, nn.Module)]:
            inner = {id(part) for module in found for part in list(modules_of(module).values())[1:]}
            return [module for module in found if id(module) not in inner]
    return []


class Twins:
    """Calling it gives the twin of a value, or the value itself if it has nothing to do with a module.

    A twin module has its own attributes, hooks, containers and random generators, and `copy_tensor` of each
    tensor in them. `modules` pairs each original with its twin, and `roots` has the outermost twins.
    """

    def __init__(self, copy_tensor: Callable[[Tensor], Tensor], reach: int) -> None:
        self.modules: list[tuple[nn.Module, nn.Module]] = []
        self.roots: list[nn.Module] = []
        self._copy_tensor, self._reach = copy_tensor, reach
        self._twins: dict[int, Any] = {}
        self._originals: list[object] = []  # So that their ids stay taken.

    def __call__(self, value: Value) -> Value:
        if type(value) in _ATOMS:
            return value
        if id(value) not in self._twins:
            if isinstance(value, nn.Module):
                self._adopt(value)
            elif self._is_tied(value):
                self._remember(value, self._rebuilt(value))
        return self._twins.get(id(value), value)

    def close(self) -> None:
        """Breaks the cycles among the twins, which would hold their memory until the collector comes."""
        for twin in self._twins.values():
            if hasattr(type(twin), "__del__"):  # What it would release is the original's.
                with suppress(TypeError):
                    twin.__class__ = _Spent
        for _, twin in self.modules:
            vars(twin).clear()
        for held in (self.modules, self.roots, self._twins, self._originals):
            held.clear()

    def _remember(self, value: object, twin: Any) -> Any:
        self._originals.append(value)
        return self._twins.setdefault(id(value), twin)

    def _is_tied(self, value: Any) -> bool:
        kind: Any = type(value)
        if kind in _ATOMS or not _is_searched(kind):
            return id(value) in self._twins or isinstance(value, nn.Module)
        if kind is tuple and len(value) <= _LONGEST_SEARCHED:  # The commonest, which need no search.
            return any(map(self._is_tied, value))
        return any(
            id(part) in self._twins or isinstance(part, nn.Module) for part in _reachable(value, self._reach)
        )

    def _adopt(self, root: nn.Module) -> None:
        """All that the modules own comes first, so that the rest can be searched for references to it."""
        first, unfilled = len(self.modules), list[Any]()
        for module in modules_of(root).values():
            if id(module) in self._twins:
                continue
            if isinstance(module, torch.jit.ScriptModule):
                self._adopt_scripted(module)
                continue
            twin = self._remember(module, object.__new__(_Through if _is_wrapper(module) else type(module)))
            state = vars(twin)
            state.update({"training": module.training} if type(twin) is _Through else {}, **vars(module))
            self._own(state, unfilled, _TORCH_STORES)
            self.modules.append((module, twin))
            _drop_foreign_hooks(twin)
        adopted = self.modules[first:]
        self.roots.append(self._twins[id(root)])
        for holder, key in unfilled:
            self._refill(holder, key)
        for _, twin in adopted:
            if type(twin) is _Through:
                vars(twin).pop("forward", None)
            elif self._reach == FAR and "forward" not in vars(twin):  # A class may name the model as a global.
                vars(twin)["forward"] = MethodType(self(type(twin).forward), twin)

    def _adopt_scripted(self, root: nn.Module) -> None:
        for module, twin in zip(
            *(modules_of(each).values() for each in (root, copy.deepcopy(root))), strict=True
        ):
            self.modules.append((module, self._remember(module, twin)))
            for store_of in (torch_internals.parameters_of, torch_internals.buffers_of):
                for name, tensor in store_of(module).items():
                    if tensor is not None:
                        store_of(twin)[name] = self._owned(tensor, [])

    def _own(self, holder: Any, unfilled: list[Any], private: Container[object] = ()) -> None:
        """Gives a copied container its own tensors, generators and containers. The rest is `unfilled`.

        Nothing refers to a `private` container while it is empty. Most of a module is those.
        """
        if not holder or len(holder) > _LONGEST_SEARCHED:
            return
        is_dict = isinstance(holder, dict)
        for key, part in () if type(holder) is set else list(holder.items() if is_dict else enumerate(holder)):
            if (kind := type(part)) in _ATOMS:
                continue
            if key in private and not part:
                holder[key] = kind()
            elif kind in _HOLDERS or kind in _GENERATORS or issubclass(kind, Tensor):
                holder[key] = self._owned(part, unfilled)
            elif kind is not tuple or not _ATOMS.issuperset(map(type, part)):
                unfilled.append((holder, key))
        if (is_dict or type(holder) is set) and not _ATOMS.issuperset(map(type, holder)):
            unfilled.append((holder, _KEYS))

    def _owned(self, value: Any, unfilled: list[Any]) -> Any:
        kind = type(value)
        if id(value) not in self._twins:
            if kind in _HOLDERS:
                self._own(self._remember(value, value.copy()), unfilled)
            else:
                self._remember(value, copy.deepcopy(value) if kind in _GENERATORS else self._copy_tensor(value))
        return self._twins[id(value)]

    def _refill(self, holder: Any, key: object) -> None:
        if key is not _KEYS:
            if not isinstance(holder, dict) or key in holder:  # A hook may have been dropped.
                holder[key] = self(holder[key])
        elif any(self(each) is not each for each in holder):
            entries = list(
                zip(map(self, holder), holder.values(), strict=True)
                if isinstance(holder, dict)
                else map(self, holder)
            )
            holder.clear()
            holder.update(entries)

    def _rebuilt(self, value: Any) -> object:
        kind: Any = type(value)
        if kind is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is weakref.ref:
            return weakref.ref(self(value()))
        if kind is FunctionType:
            return self._function(value)
        if kind is CellType:
            cell = self._remember(value, CellType())
            cell.cell_contents = self(value.cell_contents)
            return cell
        if isinstance(value, partial):
            return kind(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, tuple | frozenset):
            return getattr(kind, "_make", kind)(list(map(self, value)))
        twin = self._remember(value, copy.copy(value) if kind in _HOLDERS else kind.__new__(kind))
        if hasattr(value, "__dict__"):
            vars(twin).update({name: self(part) for name, part in vars(value).items()})
        if isinstance(value, dict):
            twin.clear()
            twin.update({self(key): self(part) for key, part in value.items()})
        elif isinstance(value, _SEQUENCES):
            twin.clear()
            (twin.update if isinstance(value, set) else twin.extend)(map(self, value))
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        tied = {name: part for name, part in _globals_of(function).items() if self._is_tied(part)}
        names = dict(function.__globals__) if tied else function.__globals__
        cells = tuple(map(self, function.__closure__ or ()))
        twin = self._remember(function, FunctionType(function.__code__, names, function.__name__, None, cells))
        twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(twin).update(vars(function))
        names.update({name: self(part) for name, part in tied.items()})
        return twin


class _Through(nn.Module):
    """For the wrapper of torch.compile or of data parallelism, which counts passes and must not see ours."""

    def forward(self, *args: object, **kwargs: object) -> object:
        return torch_internals.children_of(self)[0][1](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        ((key, child),) = torch_internals.children_of(self) if vars(self) else [("", None)]
        return child if name == key else getattr(child, name)


class _Spent:
    pass


def _is_wrapper(module: nn.Module) -> bool:
    return isinstance(module, _PARALLEL) or type(module).__name__ == "OptimizedModule"


def _drop_foreign_hooks(twin: nn.Module) -> None:
    """They are no part of the function. One may clip the gradient, or gather weights for a training step."""
    torch_internals.drop_backward_hooks(twin)
    for hooks in torch_internals.forward_hooks_of(twin):
        for key in [key for key, hook in hooks.items() if home_of(hook).startswith("torch.distributed")]:
            del hooks[key]


def home_of(function: object) -> str:
    return getattr(function, "__module__", None) or ""


def _reachable(start: object, reach: int) -> Iterator[object]:
    seen, pending = {id(start)}, deque([(start, reach)])
    while pending:
        value, left = pending.popleft()
        yield value
        for part, cost in _parts(value):
            if cost <= left and type(part) not in _ATOMS and id(part) not in seen:
                seen.add(id(part))
                pending.append((part, left - cost))


def _parts(value: Any) -> list[tuple[object, int]]:
    """What the value refers to, and how much reach it takes to follow that."""
    kind: Any = type(value)
    near, far = list[object](), list[object]()
    if kind is FunctionType:
        near = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
        for part in _globals_of(value).values():
            (far if type(part) is FunctionType else near).append(part)
    elif kind is MethodType:
        near = [value.__self__, value.__func__]
    elif kind is CellType:
        with suppress(ValueError):  # The variable has no value yet.
            near = [value.cell_contents]
    elif kind is weakref.ref:
        near = [value()]
    elif issubclass(kind, partial):
        near = [value.func, value.args, value.keywords]
    elif kind is RemovableHandle:
        near = list(vars(value).values())
    elif _is_searched(kind):
        far = list(vars(value).values()) if hasattr(value, "__dict__") else []
        if issubclass(kind, (dict, *_SEQUENCES)):  # Past any iteration of a subclass's own.
            near = held if len(held := gc.get_referents(value)) <= _LONGEST_SEARCHED else []
    return [*((part, 0) for part in near), *((part, 1) for part in far)]


@lru_cache(maxsize=256)
def _is_searched(kind: type) -> bool:
    is_closed = issubclass(kind, (nn.Module, Tensor, type, ModuleType)) or has_plugin(kind)
    return kind is RemovableHandle or not (is_closed or home_of(kind).partition(".")[0] in _LIBRARIES)


def _globals_of(function: FunctionType) -> dict[str, object]:
    known = {} if home_of(function).partition(".")[0] in _LIBRARIES else function.__globals__
    return {name: known[name] for name in _names_in(function.__code__) if name in known}


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> list[str]:
    """A comprehension or an inner function has code of its own."""
    return [
        *code.co_names,
        *(name for part in code.co_consts if type(part) is CodeType for name in _names_in(part)),
    ]
