"""Makes the methods of a copy use the copy's globals, as its functions do. The user's classes are only read."""

import dis
from collections.abc import Callable, Collection, Iterable
from functools import cache
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from gbias.models._shared import is_shared, is_users, names_in, reaches_state

_CONSTANTS = (type(None), bool, int, float, str, bytes, tuple, frozenset)


def follow_globals(
    copies: Collection[Any], functions: Iterable[FunctionType], copy_of: Callable[[Any], Any]
) -> list[tuple[nn.Module, str]]:
    """For the methods that `forward` and these functions lead to. It returns the attributes that it has set.

    A module's method becomes its attribute, which leaves its class as it is. One that Python looks up on the
    class, as for a property, `__call__` or `super()`, needs a subclass. That is made only for mutable globals,
    since code may test `type(layer) is Block`.
    """
    bases = {base for kind in set(map(type, copies)) for base in kind.__mro__ if is_users(base)}
    names = _names_reached(bases, functions)

    @cache
    def used(base: type) -> dict[str, Any]:
        members = vars(base).items() if base in bases else ()
        return {
            name: part for name, part in members if name in names and any(map(reaches_state, _code_of(part)))
        }

    @cache
    def attributes(kind: type) -> dict[str, FunctionType]:
        found = [(name, part) for base in kind.__mro__ for name, part in used(base).items()]
        plain = [
            (name, part) for name, part in found if type(part) is FunctionType and not name.startswith("__")
        ]
        return {
            name: part for name, part in plain if issubclass(kind, nn.Module) and getattr(kind, name) is part
        }

    @cache
    def subclass(kind: type) -> type:
        result = None
        for base in reversed(kind.__mro__):
            others = {name: part for name, part in used(base).items() if attributes(kind).get(name) is not part}
            own = {name: _copied(part, copy_of) for name, part in others.items() if _is_mutating(part)}
            if own or (result and base is kind):
                result = _subclass(base, result, own)
        return result or kind

    bound = []
    for each in copies:
        kind: Any = type(each)
        if kind not in bases:
            continue
        for name, method in attributes(kind).items():
            vars(each).setdefault(name, MethodType(copy_of(method), each))
            bound.append((each, name))
        if subclass(kind) is not kind:
            object.__setattr__(each, "__class__", subclass(kind))
    return bound


def _names_reached(bases: Collection[type], functions: Iterable[FunctionType]) -> set[str]:
    names = {"forward", "train", "__call__"}
    names |= {name for function in functions if is_users(function) for name in names_in(function.__code__)}
    waiting = list(names)
    for name in waiting:
        for function in (each for base in bases for each in _code_of(vars(base).get(name))):
            waiting += set(names_in(function.__code__)) - names
            names.update(waiting)
    return names


def _code_of(member: Any) -> list[FunctionType]:
    """The functions behind a member of a class."""
    if type(member) is property:
        return [each for each in (member.fget, member.fset) if type(each) is FunctionType]
    member = member.__func__ if type(member) in (staticmethod, classmethod) else member
    return [member] if type(member) is FunctionType else []


def _copied(member: Any, copy_of: Callable[[Any], Any]) -> object:
    if type(member) is property:
        return property(copy_of(member.fget), copy_of(member.fset), member.fdel)
    return copy_of(member) if type(member) is FunctionType else type(member)(copy_of(member.__func__))


def _is_mutating(member: Any) -> bool:
    """Whether it assigns a global, or names one that a copy does not share."""
    for function in _code_of(member):
        named = [function.__globals__.get(name) for name in names_in(function.__code__)]
        if any(type(each) not in _CONSTANTS and not is_shared(each, True) for each in named):
            return True
        if any(step.opname == "STORE_GLOBAL" for step in dis.get_instructions(function)):
            return True
    return False


def _subclass(base: type, later: type | None, members: dict[str, object]) -> type:
    """It comes just before `base`, and `later` after it, where `super()` looks."""
    parents = [base] if later is None else [base, later]
    if any(is_users(each) and "__init_subclass__" in vars(each) for each in base.__mro__):
        # That may enter each subclass in a registry.
        parents.insert(0, type("Unregistered", (), {"__init_subclass__": lambda _: None}))
    names = {"__slots__": (), "__module__": base.__module__, "__qualname__": base.__qualname__}
    return type.__new__(type(base), base.__name__, tuple(parents), names | members)
