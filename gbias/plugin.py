"""How a framework plugs into gbias.

A plugin is a subclass of `Plugin`, named in the entry-point group `gbias.plugins`. The entry's name is the
framework's top-level module, and the plugin is loaded when an object of that framework first turns up.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint
    from pathlib import Path

    from torch import Tensor
    from torch.nn import Module

    from gbias.groups import SampledGroup
    from gbias.rules import Rule, Tie
    from gbias.spaces import Space

__all__ = ["Plugin", "Potential"]

Foreign = object
"""An object of a framework, such as a feature type, which only its plugin can read."""


class Plugin:
    """What gbias asks of a framework. Each default means "not mine", so override only what applies.

    Name the subclass in your package's entry points, under "gbias.plugins". The entry's name is the library
    whose objects make gbias load it.

    In each method, `module` is any torch module of the model, and `value` any object that a user passed or a
    model made. A `feature_type` is the framework's own, such as a `FieldType` or `Irreps`.

    Examples:
        >>> import gbias
        >>> from gbias import groups
        >>> from gbias.plugin import Plugin
        >>> class Clockwork(Plugin):
        ...     def as_group(self, value):
        ...         return groups.cyclic(value.hours) if hasattr(value, "hours") else None
        >>> Clockwork().as_group("no dial") is None
        True
    """

    def as_group(self, value: Foreign) -> SampledGroup | None:
        """The gbias group for one of the framework's groups."""
        return None

    def as_space(self, value: Foreign) -> Space | None:
        """The space for one of the framework's feature types."""
        return None

    def unwrap(self, value: Foreign) -> tuple[Tensor, Foreign] | None:
        """The plain tensor and the feature type inside one of the framework's tensor wrappers."""
        return None

    def wrap(self, tensor: Tensor, feature_type: Foreign) -> Foreign:
        """The inverse of `unwrap`: the framework's wrapper around a plain `tensor`."""
        return tensor

    def is_constant(self, value: Foreign) -> bool:
        """Whether one of the framework's objects never changes, so that a copy of a model may share it."""
        try:
            return self.as_space(value) is not None or self.as_group(value) is not None
        except ValueError:  # A type that gbias cannot read is a type all the same.
            return True

    def input_types(self, module: Module) -> Sequence[Foreign]:
        """The feature types of a module's leading positional arguments, as `gbias.as_space` takes them."""
        return ()

    def output_type(self, module: Module) -> Foreign:
        """The feature type of a module's plain output tensor. For a dict of tensors, a dict of types."""
        return None

    def takes_wrapped(self, module: Module) -> bool:
        """Whether a plain tensor must go through `wrap` before this module can take it."""
        return False

    def is_layer(self, module: Module) -> bool | None:
        """Whether the module's weights add one to a model's depth. None for a module that is not known."""
        return None

    def lacks_parity(self, module: Module) -> bool:
        """Whether the module shows that its model's irreps of O(3) stand for those of SO(3)."""
        return False

    def caveat(self, module: Module) -> str | None:
        """Something about the module's present state that a reader of the figures must know."""
        return None

    def notation(self, feature_type: Foreign) -> tuple[str, Mapping[str, str]] | None:
        """How the framework writes a cut: what joins the terms, and each label's term, as in "{}x1o".

        "{}" stands for the number of real irreps. Give only one label of two that are conjugate.
        """
        return None

    def rule(self, module: Module) -> Rule | None:
        """How `gbias.shrink` narrows the module."""
        return None

    def ties(self, module: Module) -> Sequence[Tie]:
        """The widths inside a module that its constructor takes as one number."""
        return ()

    def update_widths(self, module: Module, inputs: Tensor | None, outputs: Tensor | None) -> None:
        """Updates what a module with no rule says of its widths, after the layers in it were narrowed.

        It may be any module of the model. The masks `inputs` and `outputs` tell which channels of its first
        input and output stayed.
        """

    def potential(self, value: object, head: str | None) -> Potential | None:
        """The `Potential` for an ASE calculator, a model of atoms, or a checkpoint's name.

        `head` picks one of several fidelities.
        """
        return None


class Potential:
    """A framework's model of atoms, as `gbias.potentials` needs it. A subclass sets the attributes.

    A method's `model` is this one or a narrower version of it, and `path` is a file in the framework's own
    format.

    Examples:
        >>> from gbias.plugin import Potential
        >>> class MyPotential(Potential):
        ...     def energies(self, model, numbers, edges, vectors): ...
    """

    model: Module
    """The torch module."""
    elements: Sequence[int]
    """The atomic numbers that it knows."""
    cutoff: float
    """The largest distance between neighbours, in Å."""
    layers: Sequence[str]
    """The modules whose outputs are its hidden features."""

    def energies(self, model: Module, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """Each atom's energy in eV, given the atomic `numbers`.

        `edges` is (2, edges), and `vectors` lead from `edges[0]` to `edges[1]`.
        """
        raise NotImplementedError

    def calculator(self, model: Module) -> Any:
        """The framework's own ASE calculator. It may change the model."""
        raise NotImplementedError

    def restricted(self, elements: Sequence[int]) -> Potential:
        """The same function as a new model, which knows only these `elements` and the chosen head."""
        raise NotImplementedError

    def widths(self, model: Module) -> dict[str, str]:
        """The model's widths, as its constructor takes them."""
        raise NotImplementedError

    def equal_widths(self) -> Sequence[Tie]:
        """The ties that give every irrep and block the same number of channels."""
        return ()

    def save(self, model: Module, path: Path) -> None:
        """Writes a narrower model as a file of the framework's."""
        raise NotImplementedError

    def load(self, path: Path) -> Any:
        """The calculator for such a file, through the framework's own loader."""
        raise NotImplementedError


def plugin_of(library: str) -> Plugin:
    return _load(library)


def plugins_for(values: Iterable[object]) -> list[Plugin]:
    return [_load(library) for library in sorted(set().union(*map(_libraries, set(map(type, values)))))]


def has_plugin(library: str) -> bool:
    return library in _installed()


@lru_cache(maxsize=256)
def _libraries(kind: type) -> set[str]:
    """Those with a plugin, among the libraries that the class and its bases come from."""
    return {base.__module__.partition(".")[0] for base in kind.__mro__} & _installed().keys()


def first_answer(question: str, value: object) -> Any:
    answers = (getattr(plugin, question)(value) for plugin in plugins_for([value]))
    return next((answer for answer in answers if answer is not None), None)


@cache
def _installed() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="gbias.plugins")}


@cache
def _load(library: str) -> Plugin:
    return _installed()[library].load()()
