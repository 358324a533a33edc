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
from gbias.models._forces import NoGradientError
from gbias.models._gradient import Jacobian, Target, check_no_batch_statistics
from gbias.models._graph import node_of, nodes_behind, open_checkpoints
from gbias.models._inputs import Call
from gbias.models._layouts import ASSUMED, LayerSpaces, MistakableError, contradiction
from gbias.models._output import OutputChoice, select_output
from gbias.models._precision import Roundings
from gbias.models._references import weights_of
from gbias.models._replica import Replica
from gbias.models._samples import POSITIONS
from gbias.models._sites import Layer, Output
from gbias.models._space import known_action, read_space
from gbias.models._trees import Leaf, Path
from gbias.plugin import Foreign
from gbias.spaces import Action

NOT_CALLED = "the model does not call it"
_UNCLEAR_ROWS = "its axis 0 does not run over the samples, their nodes or their edges"


@dataclass(frozen=True, eq=False)
class Tap:
    """One tensor that one call of a layer returned. `place` has the number of that call and the path in it."""

    name: str
    layer: Layer
    place: tuple[int, Path]
    edge: GradientEdge
    rows: int
    dtype: torch.dtype
    action: Action
    notes: list[str]
    value: Tensor | None
    feature_type: Foreign


class Taps:
    """A visitor that marks outputs in the graph. `left_out` says why a layer has no tap in `found`.

    The model goes on with a copy of each output. So what it later does in place cannot touch the mark, and a
    layer that returns its own input gets only the gradient of its own branch.
    """

    def __init__(
        self, layers: Sequence[Layer], spaces: LayerSpaces, keeps_values: bool, x: Tensor | None
    ) -> None:
        self._x, self.doubts, self.mistakable = x, list[str](), set[Layer]()
        self.found: list[Tap] = []
        self.left_out = dict.fromkeys(layers, NOT_CALLED)
        self.is_recording = True  # A checkpoint repeats calls during the backward pass.
        self._spaces, self._keeps_values, self._calls = spaces, keeps_values, Counter[Layer]()
        self._aliases: list[tuple[str, Tensor, int, Tensor]] = []

    def __call__(self, layer: Layer, output: Output) -> dict[Path, Tensor]:
        if self.is_recording:
            self._calls[layer] += 1
            self.left_out[layer] = "it returns no tensor of real numbers that gbias can read"
        real = [leaf for leaf in output.leaves if leaf.tensor.is_floating_point()]
        call = layer.name if self._calls[layer] <= 1 else f"{layer.name}#{self._calls[layer]}"
        names = [call + ("".join(f"[{key}]" for key in leaf.path) if real[1:] else "") for leaf in real]
        return {
            leaf.path: self._tap(name, layer, leaf, output.aliases.get(leaf.path))
            for name, leaf in zip(names, real, strict=True)
        }

    def written_aliases(self) -> list[str]:
        """Layers whose output shared memory with their input, and where one was then changed in place."""
        return [
            name
            for name, given, version, copy in self._aliases
            if torch_internals.version_of(given) > version or torch_internals.version_of(copy)
        ]

    def _tap(self, name: str, layer: Layer, leaf: Leaf, is_overwritten: bool | None) -> Tensor:
        given = leaf.tensor
        try:
            if not torch.is_grad_enabled():
                raise ValueError("it runs without gradients, under no_grad or in a reentrant checkpoint")
            layout = self._spaces.layout(layer, leaf, self._x)
        except ValueError as error:
            self.mistakable |= {layer} if isinstance(error, MistakableError) else set()
            self.left_out[layer] = str(error).rstrip(".")
            return given
        # The caller of a layer that works in place may go on with the tensor that it passed in.
        in_place = is_overwritten and torch_internals.base_of(given) is given and given.requires_grad
        copy = (
            given if in_place else (given if given.requires_grad else given.detach().requires_grad_()).clone()
        )
        if self.is_recording:
            self.doubts += layout.doubts
            place, notes = (self._calls[layer], leaf.path), [ASSUMED] * layout.is_assumed
            value = given.detach().clone() if self._keeps_values else None
            facts = len(copy), copy.dtype, layout.action, notes, value, leaf.feature_type
            self.found.append(Tap(name, layer, place, get_gradient_edge(copy), *facts))
            if is_overwritten is not None and not in_place:
                self._aliases.append((name, given, torch_internals.version_of(given), copy))
        return copy


class Trace:
    """`x` is the input as a leaf, and `scores` the (batch, outputs) that `output` describes.

    `weighted` are the modules that add to the depth, where that is to be counted.
    """

    def __init__(
        self, replica: Replica, call: Call, output: OutputChoice, weighted: Sequence[nn.Module] = ()
    ) -> None:
        subject, twins = replica.subject, [replica.twin(module) for module in weighted]
        check_no_batch_statistics(subject.modules)
        self._replica, self.call, self._choice = replica, call, replica.twin(output)
        self._action = known_action(call.input, call.samples, subject.options.space, subject.has_types)
        self._counter = DepthCounter(twins)
        self._strays = StrayWeights(replica.modules, subject.modules, twins) if twins else None
        self.x = None if call.input is None else call.input.tensor.detach().clone().requires_grad_()
        self.taps = Taps(
            subject.layers, subject.spaces, subject.options.activations or subject.reads_data, self.x
        )
        if call.input is not None and call.input.feature_type is None and subject.options.space is not None:
            self.taps.doubts += subject.options.space._doubts(tuple(call.input.tensor.shape))
        self.scores, self.output = self._run(self.taps)
        self._arrivals, self.taps.is_recording = replica.sites.arrivals, False
        if self.x is not None and subject.options.space and self._action and self._arrivals:
            arrival = self._arrivals[0]
            if arrival.tensor.shape == self.x.shape and arrival.tensor.equal(self.x):
                self.taps.doubts += contradiction(self._action, arrival.feature_type, tuple(self.x.shape))
        self.graph = nodes_behind(self.scores)
        if not self.scores.requires_grad or (self.x is not None and node_of(self.x) not in self.graph):
            raise self._no_gradient()
        tensors = (*weights_of(replica.modules.values()), self.scores if self.x is None else self.x)
        roundings = Roundings(self.graph, {each.dtype for each in tensors}, self.scores.device)
        roundings.dtypes |= {self.scores.dtype, *(tap.dtype for tap in self.taps.found)}
        self.precision, self.has_checkpoints = roundings.lowest(), open_checkpoints(self.graph)
        self.jacobian = Jacobian(self.scores, self.graph, call.samples, roundings.dtypes)

    def count_depth(self) -> int:
        keeper = self._replica.graph_keeper
        if self.x is None:
            raise cannot_count("there is no input to count from")
        if self._counter.misses_layers:
            raise cannot_count("a reentrant checkpoint hides its layers")
        if keeper is not None and not keeper.inner_gradients.isdisjoint(self.graph):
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
        return read_space(x, self._arrivals, self._counter)

    def input_target(self, x: Tensor) -> Target:
        edge, nodes, leaf = get_gradient_edge(x), self.call.samples.nodes, self.call.input
        if nodes is not None and len(nodes) == len(x) and leaf and leaf.name in (*POSITIONS, "x"):
            return Target(edge, nodes)
        if target := self.jacobian.target(edge, len(x)):
            return target
        raise ValueError(f"The input cannot be measured: {_UNCLEAR_ROWS}. Name another with wrt=.")

    def layer_targets(self) -> dict[Tap, Target]:
        targets = {}
        for tap in self.taps.found:
            if tap.edge.node not in self.graph:
                self.taps.left_out[tap.layer] = "the output does not depend on it"
            elif target := self.jacobian.target(tap.edge, tap.rows):
                targets[tap] = target
            else:
                self.taps.left_out[tap.layer] = _UNCLEAR_ROWS
        return targets

    def explain_missing(self, present: set[Layer]) -> list[str]:
        """A note on the other layers. One that was named in full is an error, and so is finding none at all."""
        causes = self.taps.left_out
        missing = [layer for layer in causes if layer not in present]
        if refused := [layer for layer in missing if layer.is_named or not present]:
            lead = "The" if refused[0].is_named else "None of the matching layers can be measured. The"
            raise ValueError(f"{lead} layer {refused[0].name!r} cannot be measured: {causes[refused[0]]}.")
        missing = [layer for layer in missing if causes[layer] != NOT_CALLED]
        if not missing:
            return []
        rest = f" and {len(missing) - 5} more" if missing[5:] else ""
        names = ", ".join(layer.name for layer in missing[:5])
        why = (f"Of {layer.name!r}, {causes[layer]}." for layer in missing if layer in self.taps.mistakable)
        return [f"Left out of the layers: {names}{rest}. {next(why, 'Name one in full to learn why.')}"]

    def check_taps_changed_nothing(self) -> None:
        """A tap's copy shares no memory with the layer's input, which a model can notice by writing to one."""
        suspects = self.taps.written_aliases()
        if suspects and not torch.allclose(self._run(None)[0], self.scores, 1e-5, 0, equal_nan=True):
            raise ValueError(
                f"The layer {suspects[0]!r} cannot be hooked: its output shares memory with its input, and "
                "the model relies on that by changing one of them in place. Leave that layer out."
            )

    def _no_gradient(self) -> NoGradientError:
        """The last attempt finds out whether the model reads another of its inputs."""
        leaf, others = self.call.input, dict[Path, Tensor]()

        def tracked(other: Leaf) -> Tensor:
            if not other.tensor.is_floating_point():
                return other.tensor
            return others.setdefault(other.path, other.tensor.detach().requires_grad_())

        if leaf is not None and not self.call.is_one_tensor and (keeper := self._replica.graph_keeper):
            with keeper:
                result = self._replica.run(self.call.changed(tracked))
                graph = nodes_behind(select_output(result, self._choice, self.call.samples)[0])
            if used := [str(path[-1]) for path, tensor in others.items() if node_of(tensor) in graph]:
                return NoGradientError(
                    f"The output does not depend on the input {leaf.name!r}. It does on "
                    f"{', '.join(map(repr, used))}: name one, as in wrt={used[0]!r}."
                )
        return NoGradientError(
            "The output has no gradient with respect to the inputs, in any sample. The model or the "
            "output= function detaches it, or runs under torch.no_grad()."
        )

    def _run(self, taps: Taps | None) -> tuple[Tensor, str]:
        with self._replica.graph_keeper or nullcontext():
            result = self._replica.run(self.call.arguments(self.x), taps)
            return select_output(result, self._choice, self.call.samples)
