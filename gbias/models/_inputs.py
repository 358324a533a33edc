"""One call of a model: its arguments, the one to differentiate by, and the samples in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Bool
from torch import Tensor

from gbias.common import check_not_empty
from gbias.fourier import Coefficients, inverse
from gbias.models._arguments import Arguments
from gbias.models._declared import Declared
from gbias.models._options import Options
from gbias.models._samples import EDGE_VECTORS, POSITIONS, find_samples
from gbias.models._sites import Arrival
from gbias.models._submodules import weights_of
from gbias.models._trees import Leaf, leaves, replace_leaves
from gbias.spaces import Space, as_space

if TYPE_CHECKING:
    from gbias.models._runner import Runner


class Call:
    """`input` is the tensor to differentiate by, or None if there is none."""

    def __init__(self, runner: Runner, arguments: Arguments) -> None:
        (args, kwargs), signature, options = arguments, runner.signature, runner.options
        self._runner = runner
        self._positional = [*signature.positional, *range(len(signature.positional), len(args))][: len(args)]
        if twice := kwargs.keys() & self._positional:
            raise TypeError(f"The argument {min(twice)!r} is in both inputs and kwargs. Leave one out.")
        self._keywords = list(dict.fromkeys([*(name for name in signature.names if name in kwargs), *kwargs]))
        self._values: dict[object, Any] = dict(zip(self._positional, args, strict=True))
        self._values |= {name: kwargs[name] for name in self._keywords}
        first = next(iter(self._values), None)
        if isinstance(self._values.get(first), Coefficients):
            if not isinstance(runner.model, Declared):
                raise TypeError(
                    "gbias differentiates by a tensor. Have the model take fourier.inverse(inputs)."
                )
            self._values[first] = inverse(self._values[first])
        if self._values and not leaves(self._values[first]):
            self._values[first] = runner.as_input(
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

    def with_leaves(self, change: Callable[[Leaf], Tensor]) -> Call:
        return Call(self._runner, self.changed(change))

    def of_samples(self, chosen: Bool[Tensor, " batch"]) -> Call:
        """The batch of those alone, as far as the numbers of rows tell whose each tensor is."""
        count, nodes, edges = self.samples.count, self.samples.nodes, self.samples.edges

        def part(leaf: Leaf) -> Tensor:
            y = leaf.tensor.detach()
            if nodes is not None and leaf.name == "ptr":
                return torch.cat([y[:1], y.diff()[chosen].cumsum(0)])
            if nodes is not None and leaf.name == (self._runner.options.batch or "batch"):
                return (chosen.cumsum(0) - 1)[nodes[chosen[nodes]]].to(y)
            if nodes is not None and edges is not None and leaf.name == "edge_index":
                return (chosen[nodes].cumsum(0) - 1)[y[:, chosen[edges]]].to(y)
            if (owners := self.samples.owners_of(y)) is not None:
                return y[chosen[owners]]
            is_stacked_cells = nodes is not None and y.shape == (3 * count, 3)
            return y[chosen.repeat_interleave(3)] if is_stacked_cells else y

        return self.with_leaves(part)

    def altered(self, which: Bool[Tensor, " batch"]) -> Call:
        """With other values in the main input of those samples, and every shape as it is."""
        real = [leaf for leaf in self.leaves if leaf.tensor.is_floating_point()]
        graphs = [leaf for leaf in real if leaf.name in (*POSITIONS, *EDGE_VECTORS, "x")]
        main = (
            [self.input or self.leaves[0]] if self.samples.nodes is None else graphs or real or self.leaves[:1]
        )

        def alter(leaf: Leaf) -> Tensor:
            y, owners = leaf.tensor.detach(), self.samples.owners_of(leaf.tensor)
            if owners is None or y.layout != torch.strided or all(leaf.path != each.path for each in main):
                return y
            rows = which.to(owners.device)[owners].to(y.device)
            # A graph shrinks a little, which keeps its edges within any cutoff.
            other = 0.98 * y if self.samples.nodes is not None and y.is_floating_point() else y[~rows][:1]
            return torch.where(rows.view(-1, *[1] * (y.ndim - 1)), other, y)

        return self.with_leaves(alter)


def explain_failure(
    error: Exception, runner: Runner, arguments: Arguments, arrivals: Sequence[Arrival]
) -> None:
    """Raises where the inputs are the likely cause. Any other failure is the model's own."""
    if isinstance(error, TypeError | AttributeError):
        if any(len(leaf.path) > 2 for leaf in leaves(arguments)):
            raise TypeError(
                f"The model failed on inputs that are a dict or a list ({error}). If it takes one tensor, "
                "pass only that. The keys of a dict are passed as keywords only if they name the parameters of "
                "forward."
            ) from error
        return
    for arrival in arrivals[:1]:
        as_space(arrival.feature_type)._bind(tuple(arrival.tensor.shape), narrow=True)
    wanted = {weight.dtype for weight in weights_of(runner.modules.values())}
    tensors = [leaf.tensor for leaf in leaves(arguments)]
    given = {each.dtype for each in [each for each in tensors if each.requires_grad] or tensors}
    if not wanted or not given or not given.isdisjoint(wanted):
        return
    ours, theirs = min(map(str, wanted)), min(map(str, given))
    if all(dtype.is_floating_point for dtype in given):
        raise TypeError(
            f"The model failed on inputs in {theirs}, and its weights are in {ours}. Pass inputs.to({ours})."
        ) from error
    if not runner.has_embedding():
        raise TypeError(
            f"The model failed on inputs in {theirs} ({error}). Unless they are indices, they must be real "
            f"floating point, in the weights' {ours}."
        ) from error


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
