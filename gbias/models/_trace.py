"""One forward pass whose graph is kept, with the input and the chosen layers marked in it."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gbias.common import torch_internals
from gbias.models._depth import DepthCounter, StrayWeights, cannot_count
from gbias.models._forces import KeepGraph, passes_no_gradient
from gbias.models._gradient import Jacobian, Target
from gbias.models._graph import node_of, nodes_behind, open_checkpoints
from gbias.models._inputs import Call
from gbias.models._layouts import Layout, MistakableError, contradiction, layout_of
from gbias.models._output import any_scores, select_output
from gbias.models._precision import Roundings, with_rounded_constants
from gbias.models._replica import Replica
from gbias.models._samples import POSITIONS
from gbias.models._sites import Arrival, Layer, Output, Place, Visit
from gbias.models._space import known_action, read_space
from gbias.models._submodules import weights_of
from gbias.models._trees import Leaf, Path, leaves
from gbias.models._trial import FirstPass, Observed
from gbias.spaces import Action

_NATIVE = ("CppFunction", "NotImplemented", "WarnNotImplemented")
NOT_CALLED = "the model does not call it"
_UNCLEAR_ROWS = "its axis 0 does not run over the samples, their nodes or their edges"


@dataclass(frozen=True, eq=False)
class Tap:
    """One tensor that one call of a layer returned. `repeats` is the tap of a layer that returned it before."""

    place: Place
    layer: Layer
    edge: GradientEdge
    shape: torch.Size
    dtype: torch.dtype
    layout: Layout
    value: Tensor | None
    repeats: "Tap | None"


class Trace:
    """`x` is the input as a leaf, and `scores` the (batch, outputs) that `output` describes.

    `left_out` says why a layer has none of the `taps`. `weighted` are the modules that add to the depth, where
    that is to be counted. Without `has_scores` the pass only finds spaces and samples, and any output will do.
    """

    def __init__(
        self,
        replica: Replica,
        call: Call,
        weighted: Sequence[nn.Module] = (),
        keeps_values: bool = False,
        has_scores: bool = True,
    ) -> None:
        replica.prepare()
        runner, hooks = replica.runner, replica.until_next_batch
        self._replica, self.call, self._keeps_values, self._has_scores = replica, call, keeps_values, has_scores
        self._action = known_action(call.input, call.samples, runner)
        copies = list(map(replica.copy_of, weighted))
        self._counter = DepthCounter(copies, hooks)
        self._strays = StrayWeights(replica.modules, runner.modules, copies, hooks) if copies else None
        self.taps, self.doubts, self.left_out = (
            list[Tap](),
            list[str](),
            dict.fromkeys(runner.layers, NOT_CALLED),
        )
        self.mistakable, self._calls = set[Layer](), Counter[Layer]()
        self._copies: dict[
            tuple[int, int], tuple[Tap, Tensor]
        ] = {}  # what the model goes on with, by id and version
        self._aliases: list[tuple[str, Tensor, int, Tensor]] = []
        self.x, self._is_recording = _as_leaf(call), True
        self._keeper = KeepGraph()
        self.scores, self.output, observed = self._run(call, self.x, self._visit, self._keeper)
        self._arrivals, self._is_recording = replica.sites.arrivals, False  # A checkpoint repeats calls later.
        self._copies.clear()
        if self.x is not None and runner.options.space and self._action and self._arrivals:
            arrival = self._arrivals[0]
            if arrival.tensor.shape == self.x.shape and arrival.tensor.equal(self.x):
                self.doubts += contradiction(self._action, arrival.feature_type, tuple(self.x.shape))
        self.graph = nodes_behind(self.scores)
        if any(type(node).__name__ in _NATIVE and "NotImplemented" in node.name() for node in self.graph):
            raise passes_no_gradient("A quantized layer, or another operation without a derivative,")
        if not self.scores.requires_grad or (self.x is not None and node_of(self.x) not in self.graph):
            raise self._no_gradient()
        tensors = (*weights_of(replica.modules.values()), self.scores if self.x is None else self.x)
        roundings = Roundings(self.graph, {each.dtype for each in tensors}, self.scores.device)
        roundings.dtypes |= {self.scores.dtype, *(tap.dtype for tap in self.taps)}
        self.precision = with_rounded_constants(roundings.lowest(), runner)
        self.has_checkpoints = open_checkpoints(self.graph)
        self.jacobian = Jacobian(self.scores, self.graph, call.samples, roundings.dtypes)
        replica.plan_trial(FirstPass(call, self._without_taps(observed), self._observe, self.precision.dtype))

    def count_depth(self) -> int:
        if self.x is None:
            raise cannot_count("there is no input to count from")
        if self._counter.misses_layers:
            raise cannot_count("a reentrant checkpoint hides its layers")
        if not self._keeper.inner_gradients.isdisjoint(self.graph):
            raise cannot_count("the output is itself a gradient")
        if self._strays is not None:
            self._strays.refuse_any_in(self.graph)
        if depth := self._counter.longest(self.x, self.scores, self.graph):
            return depth
        raise cannot_count("no weighted layer lies between the input and the output")

    def input_action(self, x: Tensor) -> tuple[Action, Callable[[Tensor], Tensor], list[str]]:
        """The action on the input, what lays out a (rows, outputs, ...) tensor for it, and any assumption."""
        if self._action is not None:
            return self._action, lambda tensor: tensor, []

        def arrivals_for(other: Tensor) -> list[Arrival]:
            self._run(self.call, other, None, KeepGraph())
            return self._replica.sites.arrivals

        return read_space(x, self._arrivals, self._counter, self._replica.runner, arrivals_for)

    def input_target(self, x: Tensor) -> Target:
        edge, nodes, leaf = get_gradient_edge(x), self.call.samples.nodes, self.call.input
        if nodes is not None and len(nodes) == len(x) and leaf and leaf.name in (*POSITIONS, "x"):
            return Target(edge, nodes)
        if target := self.jacobian.target(edge, x.shape):
            return target
        raise ValueError(f"The input cannot be measured: {_UNCLEAR_ROWS}. Name another with wrt=.")

    def layer_targets(self) -> dict[Tap, Target]:
        targets = {}
        for tap in self.taps:
            if tap.edge.node not in self.graph:
                self.left_out[tap.layer] = "the output does not depend on it"
            elif target := self.jacobian.target(tap.edge, tap.shape):
                targets[tap] = target
            else:
                self.left_out[tap.layer] = _UNCLEAR_ROWS
        return targets

    def layer_gradients(
        self, targets: dict[Tap, Target], gradients: Sequence[Tensor | None]
    ) -> dict[Tap, Tensor]:
        """Those of `Jacobian.at` that are each sample's own."""
        for tap, gradient in zip(targets, gradients, strict=True):
            if gradient is None:
                self.left_out[tap.layer] = "the samples interact after it, or its axis 0 is not the batch"
        return {tap: gradient for tap, gradient in zip(targets, gradients, strict=True) if gradient is not None}

    def explain_missing(self, present: set[Layer]) -> list[str]:
        """A note on the other layers. One that was named in full is an error, and so is finding none at all."""
        causes = self.left_out
        missing = sorted(
            (each for each in causes if each not in present), key=lambda each: each not in self.mistakable
        )
        if refused := [layer for layer in missing if layer.is_named or not present]:
            lead = "The" if refused[0].is_named else "None of the matching layers can be measured. The"
            raise ValueError(f"{lead} layer {refused[0].name!r} cannot be measured: {causes[refused[0]]}.")
        missing = [layer for layer in missing if causes[layer] != NOT_CALLED]
        if not missing:
            return []
        rest = f" and {len(missing) - 5} more" if missing[5:] else ""
        names, first = ", ".join(layer.name for layer in missing[:5]), missing[0]
        why = (
            f"Of {first.name!r}, {causes[first]}."
            if first in self.mistakable
            else "Name one in full to learn why."
        )
        return [f"Left out of the layers: {names}{rest}. {why}"]

    def _without_taps(self, observed: Observed) -> Observed:
        """A tap's copy shares no memory with the layer's input, which a model can notice by writing to one."""
        suspects = [
            name
            for name, given, version, copy in self._aliases
            if torch_internals.version_of(given) > version or torch_internals.version_of(copy)
        ]
        if not suspects:
            return observed
        scores, _, observed = self._run(self.call, self.x, None, KeepGraph())
        self._replica.sites.start(self._visit)
        if self._has_scores and not torch.allclose(scores, self.scores, 1e-5, 0, equal_nan=True):
            raise ValueError(
                f"The layer {suspects[0]!r} cannot be hooked: its output shares memory with its input, and "
                "the model relies on that by changing one of them in place. Leave that layer out."
            )
        return observed

    def _run(
        self, call: Call, x: Tensor | None, visit: Visit | None, keeper: KeepGraph | None
    ) -> tuple[Tensor, str, Observed]:
        """The scores, their description, and what the trial compares."""
        self._replica.prepare()
        output = self._replica.copy_of(self._replica.runner.options.output)
        sites, root = self._replica.sites, self._replica.root
        sites.follow_types(root)
        result = self._replica.run(call.arguments(x), visit, keeper)
        typed = sites.output(root if self._replica.model is root else None, result).leaves
        with keeper or nullcontext():
            scores, description = (
                select_output(result, output, call.samples, typed=typed)
                if self._has_scores
                else any_scores(result, call.samples)
            )
        observed = {leaf.path: leaf.tensor.detach() for leaf in leaves(scores if self._has_scores else result)}
        return scores, description, observed

    def _observe(self, call: Call) -> Observed:
        return self._run(call, _as_leaf(call), None, KeepGraph() if self._keeper.was_needed else None)[2]

    def _visit(self, layer: Layer, output: Output) -> dict[Path, Tensor]:
        """The model goes on with a copy of each output. So what it later does in place cannot touch the mark,
        and a layer that returns its own input gets only the gradient of its own branch."""
        if self._is_recording:
            self._calls[layer] += 1
            self.left_out[layer] = "it returns no tensor of real numbers that gbias can read"
        real = [leaf for leaf in output.leaves if leaf.tensor.is_floating_point()]
        places = [Place(layer.name, self._calls[layer], leaf.path, len(real) == 1) for leaf in real]
        return {
            leaf.path: self._tap(place, layer, leaf, output.aliases.get(leaf.path))
            for place, leaf in zip(places, real, strict=True)
        }

    def _tap(self, place: Place, layer: Layer, leaf: Leaf, is_overwritten: bool | None) -> Tensor:
        given = leaf.tensor
        try:
            if not torch.is_grad_enabled():
                raise ValueError("it runs without gradients, under no_grad or in a reentrant checkpoint")
            layout = layout_of(self._replica.runner, layer, leaf, self.x)
        except ValueError as error:
            if isinstance(error, MistakableError):
                self.mistakable.add(layer)
            self.left_out[layer] = str(error).rstrip(".")
            return given
        # The caller of a layer that works in place may go on with the tensor that it passed in.
        in_place = is_overwritten and torch_internals.base_of(given) is given and given.requires_grad
        copy = (
            given if in_place else (given if given.requires_grad else given.detach().requires_grad_()).clone()
        )
        if self._is_recording:
            self.doubts += layout.doubts
            value = given.detach().clone() if self._keeps_values else None
            earlier = self._copies.get((id(given), torch_internals.version_of(given)))
            tap = Tap(
                place,
                layer,
                get_gradient_edge(copy),
                copy.shape,
                copy.dtype,
                layout,
                value,
                earlier and earlier[0],
            )
            self.taps.append(tap)
            self._copies[id(copy), torch_internals.version_of(copy)] = tap, copy
            if is_overwritten is not None and not in_place:
                self._aliases.append((place.name, given, torch_internals.version_of(given), copy))
        return copy

    def _no_gradient(self) -> ValueError:
        """A further pass finds out whether the model reads another of its inputs."""
        leaf, others = self.call.input, dict[Path, Tensor]()

        def tracked(other: Leaf) -> Tensor:
            if not other.tensor.is_floating_point():
                return other.tensor
            return others.setdefault(other.path, other.tensor.detach().requires_grad_())

        if leaf is not None and not self.call.is_one_tensor:
            result = self._replica.run(self.call.changed(tracked), None, KeepGraph())
            output = self._replica.copy_of(self._replica.runner.options.output)
            graph = nodes_behind(select_output(result, output, self.call.samples)[0])
            if used := [str(path[-1]) for path, tensor in others.items() if node_of(tensor) in graph]:
                return ValueError(
                    f"The output does not depend on the input {leaf.name!r}. It does on "
                    f"{', '.join(map(repr, used))}: name one, as in wrt={used[0]!r}."
                )
        return ValueError(
            "The output has no gradient with respect to the inputs, in any sample. The model or the "
            "output= function detaches it, or runs under torch.no_grad()."
        )


def _as_leaf(call: Call) -> Tensor | None:
    return None if call.input is None else call.input.tensor.detach().clone().requires_grad_()
