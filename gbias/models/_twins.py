"""Twins of a model's modules, and of the hooks and functions that refer to them. The originals are only read.

A deep copy would not do. It takes far longer, fails on much that models hold, and leaves functions as they are,
so that a hook's closure would still act on the user's model.
"""

import copy
import operator
import random
import threading
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._references import (
    ATOMS,
    HOLDERS,
    MOST_SEARCHED,
    PARALLEL,
    SEQUENCES,
    Value,
    globals_of,
    home_of,
    is_module,
    is_searched,
    methods_in_use,
    modules_of,
    reachable,
    referent_of,
    slots_of,
)

_GENERATORS = frozenset({torch.Generator, random.Random, np.random.RandomState, np.random.Generator})
_TORCH_STORES = frozenset(name for name, value in vars(nn.Module()).items() if type(value) in HOLDERS)
_CACHED_FUNCTION = type(lru_cache(print))
_IS_PYTHON_CLASS = 1 << 9
_KEYS = object()


class Twins:
    """Calling it gives the twin of a value, or the value itself if it has nothing to do with a module.

    A twin module has its own attributes, hooks, containers, helpers and random generators, and `copy_tensor` of
    each tensor in them. `modules` pairs each original with its twin, and `roots` has the outermost twins.
    """

    def __init__(
        self, copy_tensor: Callable[[Tensor], Tensor], ask_caller: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self.modules: list[tuple[nn.Module, nn.Module]] = []
        self.roots: list[nn.Module] = []
        self._copy_tensor, self._ask_caller = copy_tensor, ask_caller
        self._untied: dict[int, object] = {}
        self._methods: dict[type, dict[str, FunctionType]] = {}
        self._twins: dict[int, Any] = {}
        self._originals: list[object] = []  # So that their ids stay taken.

    def __call__(self, value: Value) -> Value:
        if type(value) in ATOMS:
            return value
        if id(value) not in self._twins:
            if is_module(value):
                self._adopt(cast(nn.Module, value))
            elif self._is_tied(value):
                self._remember(value, self._rebuilt(value))
        return self._twins.get(id(value), value)

    def close(self) -> None:
        """Breaks our cycles, which would hold memory until the collector comes. A graph may still use them."""
        for original, twin in self.modules:
            torch_internals.route_calls(twin, None)
            for hooks in (
                () if isinstance(twin, torch.jit.ScriptModule) else torch_internals.forward_hooks_of(twin)
            ):
                hooks.clear()
            for name in self._methods.get(type(original), ()):
                vars(twin).pop(name, None)
        for twin in self._twins.values():
            if hasattr(type(twin), "__del__"):  # What it would release is the original's.
                with suppress(TypeError):
                    twin.__class__ = _Spent
        vars(self).clear()

    def _remember(self, value: object, twin: Any) -> Any:
        self._originals.append(value)
        return self._twins.setdefault(id(value), twin)

    def _is_tied(self, value: object) -> bool:
        if type(value) is tuple and len(value) <= MOST_SEARCHED:  # The commonest, which needs no search.
            return any(type(part) not in ATOMS and self._is_tied(part) for part in value)
        for part in [value] if id(value) in self._untied else reachable(value):
            if id(part) in self._twins or is_module(part):
                return True
            if issubclass(type(part), threading.local) and id(part) not in self._untied:
                self._untied[id(part)] = part  # It stays itself, and gets the caller's values in this thread.
                vars(part).update(self(self._ask_caller(lambda local=part: dict(vars(local)))))  # type: ignore[misc]
        self._untied[id(value)] = value
        return False

    def _adopt(self, root: nn.Module) -> None:
        """All that the modules own comes first, so that the rest can be searched for references to it."""
        first, unfilled = len(self.modules), list[Any]()
        for module in modules_of(root).values():
            if id(module) in self._twins:
                continue
            if isinstance(module, torch.jit.ScriptModule):
                self._adopt_scripted(module)
                continue
            twin = self._remember(module, _Through(module) if _is_wrapper(module) else _shell_of(module))
            self._own(vars(twin), unfilled, _TORCH_STORES)
            self.modules.append((module, twin))
            _drop_foreign_hooks(twin)
        adopted = self.modules[first:]
        self.roots.append(self._twins[id(root)])
        for holder, key in unfilled:
            self._refill(holder, key)
        for module, twin in adopted:
            if (kind := type(module)) not in self._methods:
                self._methods[kind] = {}  # Finding a method's twin may lead to further modules of the class.
                found = {name: self(method) for name, method in methods_in_use(kind).items()}
                self._methods[kind] = {
                    name: each for name, each in found.items() if each is not getattr(kind, name)
                }
            for name, method in self._methods[kind].items():
                vars(twin).setdefault(name, MethodType(method, twin))
            for slot, part in slots_of(twin).items():
                slot.__set__(twin, self(part))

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
        if not holder or len(holder) > MOST_SEARCHED:
            return
        is_dict = isinstance(holder, dict)
        for key, part in () if type(holder) is set else list(holder.items() if is_dict else enumerate(holder)):
            if (kind := type(part)) in ATOMS:
                continue
            if key in private and not part:
                holder[key] = kind()
            elif kind in HOLDERS or kind in _GENERATORS or issubclass(kind, Tensor) or _holds_state(part):
                holder[key] = self._owned(part, unfilled)
            elif kind is not tuple or not ATOMS.issuperset(map(type, part)):
                unfilled.append((holder, key))
        if (is_dict or type(holder) is set) and not {str}.issuperset(map(type, holder)):
            unfilled.append((holder, _KEYS))

    def _owned(self, value: Any, unfilled: list[Any]) -> Any:
        kind = type(value)
        if id(value) not in self._twins:
            if kind in _GENERATORS or issubclass(kind, Tensor):
                return self._remember(
                    value, copy.deepcopy(value) if kind in _GENERATORS else self._copy_tensor(value)
                )
            shell = self._remember(value, _shell_of(value))
            self._own(shell if kind in HOLDERS else vars(shell), unfilled)
        return self._twins[id(value)]

    def _refill(self, holder: Any, key: object) -> None:
        if key is not _KEYS:
            if not isinstance(holder, dict) or key in holder:  # A hook may have been dropped.
                holder[key] = self(holder[key])
            return
        # A key may also be the id of a module or weight.
        keys = [id(self._twins[k]) if type(k) is int and k in self._twins else self(k) for k in holder]
        if any(map(operator.is_not, keys, holder)):  # Hashing escnn's bases is slow.
            entries = list(zip(keys, holder.values(), strict=True)) if isinstance(holder, dict) else keys
            holder.clear()
            holder.update(entries)

    def _rebuilt(self, value: Any) -> object:
        kind: Any = type(value)
        if kind is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is weakref.ref or kind in weakref.ProxyTypes:
            return (weakref.ref if kind is weakref.ref else weakref.proxy)(self(referent_of(value)))
        if kind is _CACHED_FUNCTION:
            return lru_cache(**value.cache_parameters())(self(value.__wrapped__))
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
        try:
            twin = self._remember(value, _shell_of(value))
        except TypeError:  # Only its own code can make one.
            return value
        for slot, part in slots_of(value).items():
            slot.__set__(twin, self(part))
        if hasattr(value, "__dict__"):
            vars(twin).update({name: self(part) for name, part in vars(value).items()})
        if isinstance(value, dict):
            twin.clear()
            twin.update({self(key): self(part) for key, part in value.items()})
        elif isinstance(value, SEQUENCES):
            twin.clear()
            (twin.update if isinstance(value, set) else twin.extend)(map(self, value))
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        tied = {name: part for name, part in globals_of(function).items() if self._is_tied(part)}
        names = dict(function.__globals__) if tied else function.__globals__
        cells = tuple(map(self, function.__closure__ or ()))
        twin = self._remember(function, FunctionType(function.__code__, names, function.__name__, None, cells))
        twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(twin).update(vars(function))
        names.update({name: self(part) for name, part in tied.items()})
        return twin


class _Through(nn.Module):
    """For the wrapper of torch.compile or of data parallelism, which counts passes and must not see ours."""

    def __init__(self, wrapper: nn.Module) -> None:
        vars(self).update(vars(wrapper), training=wrapper.training)
        vars(self).pop("forward", None)

    def forward(self, *args: object, **kwargs: object) -> object:
        return torch_internals.children_of(self)[0][1](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        ((key, child),) = torch_internals.children_of(self)
        return child if name == key else getattr(child, name)


class _Spent:
    pass


def _is_wrapper(module: nn.Module) -> bool:
    return isinstance(module, PARALLEL) or type(module).__name__ == "OptimizedModule"


def _drop_foreign_hooks(twin: nn.Module) -> None:
    """They are no part of the function. One may clip the gradient, or gather weights for a training step."""
    torch_internals.drop_backward_hooks(twin)
    if hasattr(type(twin), "log_dict") and hasattr(
        type(twin), "training_step"
    ):  # Lightning would log our pass.
        vars(twin)["log"] = lambda *args, **kwargs: None
    for hooks in torch_internals.forward_hooks_of(twin):
        for key in [key for key, hook in hooks.items() if home_of(hook).startswith("torch.distributed")]:
            del hooks[key]


def _shell_of(value: Any) -> Any:
    """A shallow copy for which none of the class's own code runs."""
    kind = type(value)
    if kind in HOLDERS:
        return value.copy()
    base: Any = next(base for base in kind.__mro__ if not base.__flags__ & _IS_PYTHON_CLASS)
    shell = base.__new__(kind)
    if base in HOLDERS:
        base.__init__(shell)
        for part in base.items(value) if issubclass(base, dict) else ():
            base.__setitem__(shell, *part)
        if not issubclass(base, dict):
            base.__init__(shell, base.__iter__(value))
    getattr(shell, "__dict__", {}).update(getattr(value, "__dict__", {}))
    for slot, part in slots_of(value).items():
        slot.__set__(shell, part)
    return shell


def _holds_state(helper: Any) -> bool:
    """Such as a cache. A constant may be compared by identity, so it must stay itself."""
    kind: Any = type(helper)
    is_plain = kind.__name__ == "SimpleNamespace" or (
        kind.__flags__ & _IS_PYTHON_CLASS and kind.__new__ is object.__new__ and is_searched(kind)
    )
    held = getattr(helper, "__dict__", {}).values() if is_plain else ()
    has_state = any(part is None or type(part) in HOLDERS or isinstance(part, Tensor) for part in held)
    return has_state and not any(part is helper for part in vars(kind).values())
