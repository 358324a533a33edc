"""One call of a model: its arguments, the one to differentiate by, and the samples in them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gbias.common import check_not_empty
from gbias.fourier import Coefficients, inverse
from gbias.models._arguments import Arguments
from gbias.models._declared import Declared
from gbias.models._options import Options
from gbias.models._samples import POSITIONS, find_samples
from gbias.models._subject import Subject
from gbias.models._trees import Leaf, leaves, replace_leaves
from gbias.spaces import Space


class Call:
    """`input` is the tensor to differentiate by, or None if there is none."""

    def __init__(self, subject: Subject, arguments: Arguments) -> None:
        (args, kwargs), signature, options = arguments, subject.signature, subject.options
        self._positional = [*signature.positional, *range(len(signature.positional), len(args))][: len(args)]
        if twice := kwargs.keys() & self._positional:
            raise TypeError(f"The argument {min(twice)!r} is in both inputs and kwargs. Leave one out.")
        self._keywords = list(dict.fromkeys([*(name for name in signature.names if name in kwargs), *kwargs]))
        self._values: dict[object, Any] = dict(zip(self._positional, args, strict=True))
        self._values |= {name: kwargs[name] for name in self._keywords}
        first = next(iter(self._values), None)
        if isinstance(self._values.get(first), Coefficients):
            if not isinstance(subject.model, Declared):
                raise TypeError(
                    "gbias differentiates by a tensor. Have the model take fourier.inverse(inputs)."
                )
            self._values[first] = inverse(self._values[first])
        if self._values and not leaves(self._values[first]):
            self._values[first] = subject.as_input(
                self._values[first], "inputs", bool(options.layers or options.watch or options.wrt is False)
            )
        found = self.leaves = leaves(self._values)
        if not found:
            raise TypeError("inputs must hold a tensor, but the model's arguments have none.")
        self.input = _choose_input(found, options)
        self.samples = find_samples(found, self.input, options.batch)
        self.is_one_tensor = len(found) == len(found[0].path) == 1

    def arguments(self, x: Tensor | None = None) -> Arguments:
        """With x in the place of the input."""
        place = None if x is None or self.input is None else self.input.path
        return self.changed(lambda leaf: x if x is not None and leaf.path == place else leaf.tensor.detach())

    def changed(self, change: Callable[[Leaf], Tensor]) -> Arguments:
        values = replace_leaves(self._values, change)
        return Arguments(
            tuple(map(values.get, self._positional)), {name: values[name] for name in self._keywords}
        )


def _choose_input(found: list[Leaf], options: Options) -> Leaf | None:
    if options.wrt is False:
        return None
    if options.wrt is not None:
        names = [leaf.name for leaf in found]
        if options.wrt not in names:
            raise ValueError(
                f"wrt={options.wrt!r} names no input. The tensors are {', '.join(map(repr, names))}."
            )
        found = [found[names.index(options.wrt)]]
    real = [leaf for leaf in found if leaf.tensor.is_floating_point()]
    if not real:
        if options.wrt is None and (options.layers or options.watch):
            return None
        raise TypeError(
            f"inputs must be real floating point, received {found[0].tensor.dtype}. Convert with .float(). "
            "If they are indices, measure inside the model with layers= or watch=."
        )
    if options.batch or any(len(leaf.path) > 1 or leaf.name == "batch" for leaf in found):
        # A graph's labels and cell may stand before its positions and features.
        real.sort(key=lambda leaf: (leaf.name not in POSITIONS, leaf.name != "x"))
        fitting = [leaf for leaf in real if leaf.name in (*POSITIONS, "x") and _fits(leaf, options.space)]
        real = fitting or real
    check_not_empty(real[0].tensor, "inputs")
    if real[0].tensor.ndim < 2:
        shape = tuple(real[0].tensor.shape)
        raise ValueError(f"Expected inputs of shape (batch, ...), received {shape}. Pass x[None].")
    return real[0]


def _fits(leaf: Leaf, space: Space | None) -> bool:
    try:
        return space is None or bool(space._bind(tuple(leaf.tensor.shape)))
    except ValueError:
        return False
