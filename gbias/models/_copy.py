"""The one copier: of a model, its arguments, and everything that they reach. The originals are only read.

It is cloudpickle, which follows closures and globals, with tensors and shared objects passed by reference.
"""

import copy
import io
import pickle
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._copy_tensors import detached_copies
from gbias.models._shared import CachedFunction, is_shared, is_users, is_users_file
from gbias.models._submodules import modules_of, without_parallel

Value = TypeVar("Value")
CopyTensors = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_ATOMS = frozenset({type(None), bool, float, str, bytes, tuple, frozenset})
_CONTAINERS = frozenset({dict, list, set, OrderedDict})
_IS_PYTHON_CLASS = 1 << 9


class Copier:
    """Calling it gives the copy of a value. What an earlier call reached keeps the copy that it has.

    Without `follows_globals`, a function that can be imported stays itself, so that the copy can be pickled.
    """

    def __init__(self, copy_tensors: CopyTensors, follows_globals: bool = True) -> None:
        self.pairs: dict[int, tuple[Any, Any]] = {}  # an original and its copy, by the original's id
        self.follows_globals, self._copy_tensors = follows_globals, copy_tensors
        # What functions share by the original's id, so that two which share a variable still do.
        self.cells, self.namespaces = defaultdict[int, CellType](CellType), dict[int, object]()

    def __call__(self, value: Value) -> Value:
        if id(value) in self.pairs:
            return self.pairs[id(value)][1]
        pickler = _Pickler(self, value)
        unpickler = pickler.unpickler(self._copy_tensors)
        result, copies = unpickler.load(), unpickler.memo.copy()
        self.pairs |= {key: (original, copies[index]) for key, (index, original) in pickler.memo.copy().items()}
        self.pairs |= pickler.made
        return result

    def once(self, value: Value, copy_tensors: CopyTensors) -> Value:
        """A copy that is not remembered, as of the arguments of one pass."""
        return _Pickler(self, value).unpickler(copy_tensors).load()

    def of_kind(self, kind: Any) -> list[tuple[Any, Any]]:
        """Each original of this class, with its copy."""
        return [pair for pair in self.pairs.values() if issubclass(type(pair[0]), kind)]


def copy_model(model: Value) -> Value:
    """An independent model that can be trained and saved. A probe's hook is left out."""
    with torch.inference_mode(False):
        return Copier(detached_copies, follows_globals=False)(without_parallel(model))


def modules_reached_by(function: object) -> list[nn.Module]:
    """The outermost ones."""
    found = list(_Pickler(Copier(list), function, stops_at_modules=True).modules.values())
    inner = {id(part) for module in found for part in list(modules_of(module).values())[1:]}
    return [module for module in found if id(module) not in inner]


class _AsItIs(NamedTuple):
    """Passes a value by reference. A tensor is then replaced by its copy."""

    value: object


class _Pickler(cloudpickle.Pickler):
    def __init__(self, copier: Copier, value: Any, stops_at_modules: bool = False) -> None:
        super().__init__(file := io.BytesIO())
        self._file, self._copier, self._stops_at_modules = file, copier, stops_at_modules
        self._references, self._tensors, self.globals_ref = list[Any](), list[int](), copier.namespaces
        self.made: dict[int, tuple[Any, Any]] = {}  # copies that need no unpickling
        self.modules = {id(each): each for each in modules_of(value).values()} if _is_module(value) else {}
        try:
            self.dump(value)
        except pickle.PicklingError as error:
            raise ValueError(
                f"gbias runs a copy of the model and its arguments, and could not make one. {error} Remove "
                "from them what forward does not need."
            ) from error

    def unpickler(self, copy_tensors: CopyTensors) -> pickle.Unpickler:
        references, copies = self._references, copy_tensors([self._references[at] for at in self._tensors])
        for place, tensor in zip(self._tensors, copies, strict=True):
            references[place] = tensor
        self._file.seek(0)
        return _Unpickler(self._file, references)

    def persistent_id(self, value: Any) -> object:
        kind = type(value)
        if kind in _ATOMS:
            return None
        if kind is int:  # It may be the id of a module, as the key of a dict.
            return (self.modules[value],) if value in self.modules else None
        if kind is _AsItIs:
            value = value.value
            if issubclass(type(value), Tensor):
                self._tensors.append(len(self._references))
        elif pair := self._copier.pairs.get(id(value)) or self.made.get(id(value)):
            value = pair[1]
        elif kind is OrderedDict and not value:  # Most of a module is these.
            value = self.made.setdefault(id(value), (value, OrderedDict()))[1]
        elif self._stops_at_modules and _is_module(value):
            self.modules[id(value)] = value
        elif kind in _CONTAINERS or not is_shared(value, self._copier.follows_globals):
            return None
        elif kind is FunctionType:  # It may name methods that need copies.
            self.made[id(value)] = value, value
        self._references.append(value)
        return len(self._references) - 1

    def reducer_override(self, value: Any) -> object:
        kind: Any = type(value)
        if kind is FunctionType:
            return self._reduce_function(value)
        if kind in _CONTAINERS or kind in self.dispatch_table:
            return NotImplemented
        if issubclass(kind, Tensor):
            attributes = vars(value) if type(value.data) is Tensor else {}
            return _itself, (_AsItIs(value),), attributes or None, None, None, _add_attributes
        if issubclass(kind, torch.jit.ScriptModule):
            return self._reduce_scripted(value)
        if kind is weakref.ref:
            return (_itself, (_AsItIs(value),)) if value() is None else (weakref.ref, (value(),))
        if kind in weakref.ProxyTypes:
            with suppress(ReferenceError):
                return weakref.proxy, (value.__repr__.__self__,)
        elif kind is CachedFunction:
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif reduced := _reduce_plainly(value):
            return reduced
        with suppress(Exception):  # A class written in C knows whether it can be copied.
            if not isinstance(reduced := value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str):
                return reduced
        return _itself, (_AsItIs(value),)

    def _reduce_function(self, function: FunctionType) -> object:
        make, (code, names, *_), (attributes, slots), *rest = self._dynamic_function_reduce(function)
        if not is_users_file(code.co_filename):
            names, slots["__globals__"] = _AsItIs(function.__globals__), {}
        cells = tuple(self._copier.cells[id(cell)] for cell in function.__closure__ or ())
        return make, (code, names, None, None, cells), (attributes, slots), *rest

    def _reduce_scripted(self, root: nn.Module) -> object:
        """Its tensors are set afterwards, so that weights which it shares with other modules stay tied."""
        pairs = list(zip(modules_of(root).values(), modules_of(copy.deepcopy(root)).values(), strict=True))
        self.made |= {id(pair[0]): pair for pair in pairs[1:]}
        stores = (torch_internals.parameters_of, torch_internals.buffers_of)
        tensors = [dict(store(original).items()) for original, _ in pairs for store in stores]
        return _itself, (_AsItIs(pairs[0][1]),), tensors, None, None, _set_scripted_tensors


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, references: list[object]) -> None:
        super().__init__(file)
        self._references = references

    def persistent_load(self, key: Any) -> object:
        return self._references[key] if isinstance(key, int) else id(key[0])


def _reduce_plainly(value: Any) -> tuple[object, ...] | None:
    """An instance of a Python class as its attributes and items, with none of the class's own code run."""
    kind: Any = type(value)
    base, slots = _layout_of(kind)
    if base not in (object, tuple, dict, OrderedDict, list):
        return None
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    is_bare = base is object and not (attributes or slots or (callable(value) and is_users(kind)))
    if is_bare or any(part is value for part in vars(kind).values()):
        return _itself, (_AsItIs(value),)  # A sentinel or a named constant, which is compared by identity.
    filled = {}
    for place, slot in enumerate(slots):
        with suppress(AttributeError):
            filled[place] = slot.__get__(value)
    items = (
        [] if base is object else list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
    )
    return _new, (kind, items if base is tuple else None), (attributes, filled, items), None, None, _fill


@lru_cache(maxsize=1024)
def _layout_of(kind: Any) -> tuple[Any, list[MemberDescriptorType]]:
    """The nearest base that is written in C, and the slots."""
    members = (part for base in kind.__mro__ if "__slots__" in vars(base) for part in vars(base).values())
    base = next(base for base in kind.__mro__ if not base.__flags__ & _IS_PYTHON_CLASS or _has_native_new(base))
    return base, [member for member in members if type(member) is MemberDescriptorType]


def _has_native_new(kind: type) -> bool:
    return type(vars(kind).get("__new__")) is type(object.__new__)


def _new(kind: Any, items: list[object] | None) -> object:
    return _layout_of(kind)[0].__new__(kind) if items is None else tuple.__new__(kind, items)


def _fill(shell: Any, state: tuple[dict[str, object] | None, dict[int, object], list[Any]]) -> None:
    kind: Any = type(shell)
    (attributes, filled, items), (base, slots) = state, _layout_of(kind)
    if attributes is not None:
        object.__setattr__(shell, "__dict__", attributes)
    for place, part in filled.items():
        slots[place].__set__(shell, part)
    if base is list:
        list.extend(shell, items)
    for item in items if issubclass(base, dict) else ():
        base.__setitem__(shell, *item)


def _itself(value: Value) -> Value:
    return value


def _add_attributes(tensor: Tensor, attributes: dict[str, object]) -> None:
    vars(tensor).update(attributes)


def _cached(function: Callable[..., object], settings: dict[str, Any]) -> object:
    return lru_cache(**settings)(function)


def _set_scripted_tensors(root: nn.Module, tensors: list[dict[str, Tensor | None]]) -> None:
    stores = (torch_internals.parameters_of, torch_internals.buffers_of)
    for store, own in zip(
        (s(each) for each in modules_of(root).values() for s in stores), tensors, strict=True
    ):
        for name, tensor in own.items():
            if tensor is not None:
                store[name] = tensor


def _is_module(value: object) -> bool:
    """A weak proxy would pass `isinstance`."""
    return issubclass(type(value), nn.Module)
