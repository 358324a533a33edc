"""One call of a model: its arguments, the one to differentiate by, and the samples in them."""

from typing import Any

import torch
from torch import Tensor, nn

from gbias.common import as_tensor, check_not_empty
from gbias.fourier import Coefficients, inverse
from gbias.models._arguments import Arguments, Signature
from gbias.models._declared import Declared
from gbias.models._options import Options
from gbias.models._samples import POSITIONS, find_samples
from gbias.models._trees import Leaf, leaves, replace_leaves


class Call:
    """`input` is the tensor to differentiate by, or None if there is none. `weight` is any of the model's."""

    def __init__(
        self,
        model: nn.Module,
        signature: Signature,
        arguments: Arguments,
        options: Options,
        weight: Tensor | None,
    ) -> None:
        args, kwargs = arguments
        self._model = model
        self._positional = [*signature.positional, *range(len(signature.positional), len(args))][: len(args)]
        if twice := kwargs.keys() & self._positional:
            raise TypeError(f"The argument {min(twice)!r} is in both inputs and kwargs. Leave one out.")
        self._keywords = list(dict.fromkeys([*(name for name in signature.names if name in kwargs), *kwargs]))
        self._values: dict[Any, Any] = dict(zip(self._positional, args, strict=True))
        self._values |= {name: kwargs[name] for name in self._keywords}
        first = next(iter(self._values), None)
        if isinstance(self._values.get(first), Coefficients):
            if not isinstance(model, Declared):
                raise TypeError(
                    "gbias differentiates by a tensor. Have the model take fourier.inverse(inputs)."
                )
            self._values[first] = inverse(self._values[first])
        if self._values and not leaves(self._values[first]):
            self._values[first] = _from_array(self._values[first], weight)
        found = leaves(self._values)
        if not found:
            raise TypeError("inputs must hold a tensor, but the model's arguments have none.")
        self.input = _choose_input(found, options)
        self.samples = find_samples(found, self.input, options.batch)
        self.device = (self.input or found[0]).tensor.device
        self.dtypes = {leaf.tensor.dtype for leaf in found}
        self.holds_containers = any(len(leaf.path) > 1 for leaf in found)
        self.is_one_tensor = len(found) == 1 and not self.holds_containers
        # A surrounding autocast block hands half precision to weights that the analysis uses in full.
        is_cast = torch.amp.is_autocast_available(self.device.type) and torch.is_autocast_enabled(
            self.device.type
        )
        self._cast = (
            {torch.get_autocast_dtype(self.device.type): weight.dtype} if is_cast and weight is not None else {}
        )

    def fresh_input(self) -> Tensor | None:
        return None if self.input is None else self._copy(self.input).requires_grad_()

    def run(self, x: Tensor | None) -> Any:
        """With x for the input. The model gets copies of all tensors, since it may write to its arguments."""

        def substitute(leaf: Leaf) -> Tensor:
            is_input = x is not None and self.input is not None and leaf.path == self.input.path
            return x.clone() if x is not None and is_input else self._copy(leaf)

        values = replace_leaves(self._values, substitute)
        return self._model(
            *map(values.get, self._positional), **{name: values[name] for name in self._keywords}
        )

    def _copy(self, leaf: Leaf) -> Tensor:
        return leaf.tensor.detach().to(self._cast.get(leaf.tensor.dtype, leaf.tensor.dtype), copy=True)


def _from_array(value: Any, weight: Tensor | None) -> Any:
    """An array takes the weights' dtype and device."""
    tensor = as_tensor(value, "inputs")
    return tensor if weight is None or tensor.is_complex() else tensor.to(weight.device, weight.dtype)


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


def _fits(leaf: Leaf, space: Any) -> bool:
    try:
        return space is None or bool(space._bind(tuple(leaf.tensor.shape)))
    except ValueError:
        return False
