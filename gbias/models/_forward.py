"""One watched forward pass of an isolated model."""

from __future__ import annotations

import itertools
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gbias.models._arguments import signature_of
from gbias.models._checkpoints import open_checkpoints
from gbias.models._depth import DepthCounter, StrayWeights, cannot_count
from gbias.models._failure import explaining_failure
from gbias.models._forces import KeepGraph, NoGradientError
from gbias.models._graph import node_of, nodes_behind
from gbias.models._inputs import Call
from gbias.models._output import select_output
from gbias.models._space import Arrival, describe_module
from gbias.models._taps import Taps

if TYPE_CHECKING:
    from gbias.analysis import Analyzer


class Forward:
    """`x` is the input as a leaf, and `scores` the (batch, outputs) to differentiate.

    `hooks` must outlive the backward pass, in which a checkpoint has to compute what it computed here.
    """

    def __init__(self, analyzer: Analyzer, call: Call, hooks: ExitStack, keeps_graph: bool) -> None:
        self._analyzer, self._call, options = analyzer, call, analyzer.options
        self._mode = KeepGraph() if keeps_graph else None
        self.arrivals: list[Arrival] = []
        self.counter = DepthCounter()
        self._watch(hooks)
        self._strays = None if options.depth else StrayWeights(analyzer.modules, analyzer.weighted, hooks)
        self.taps = Taps(analyzer.spaces, analyzer.plugins, options.activations)
        self._tap_hooks = hooks.enter_context(ExitStack())
        self.taps.install(analyzer.layers, self._tap_hooks)
        self.x = call.fresh_input()
        self.scores, self.output = self._run()
        self.taps.is_recording = False
        self.graph = nodes_behind(self.scores)
        self._has_checkpoints = open_checkpoints(self.graph)
        if not self.scores.requires_grad or (self.x is not None and node_of(self.x) not in self.graph):
            raise NoGradientError(
                "The output has no gradient with respect to the inputs, in any sample. The model or the "
                "output= function detaches it, or runs under torch.no_grad()."
            )
        tensors = [self.scores, *self.taps.found, *([] if self.x is None else [self.x])]
        self.dtypes = analyzer.dtypes() | {tensor.dtype for tensor in tensors}  # type: ignore[attr-defined]

    def count_depth(self) -> int:
        if self.x is None:
            raise cannot_count("there is no input to count from")
        if self._has_checkpoints:
            raise cannot_count("a reentrant checkpoint hides its layers")
        if self._mode is not None and not self._mode.inner_gradients.isdisjoint(self.graph):
            raise cannot_count("the output is itself a gradient")
        if self._strays is not None:
            self._strays.refuse_any_in(self.graph)
        if depth := self.counter.longest(self.x, self.scores, self.graph):
            return depth
        raise cannot_count("no weighted layer lies between the input and the output")

    def check_taps_changed_nothing(self) -> None:
        """A tap's copy shares no memory with the layer's input, which a model can notice by writing to one."""
        if suspects := self.taps.written_aliases():
            self._tap_hooks.close()
            if not torch.allclose(self._run()[0], self.scores, 1e-5, 0, equal_nan=True):
                raise ValueError(
                    f"The layer {suspects[0]!r} cannot be hooked: its output shares memory with its input, and "
                    "the model relies on that by changing one of them in place. Leave that layer out."
                )

    def _run(self) -> tuple[Tensor, str]:
        with self._mode or nullcontext():
            with explaining_failure(self._call, self.x, self._analyzer.dtypes(), self.arrivals):
                result = self._call.run(self.x)
            return select_output(result, self._analyzer.options.output, self._call.samples)

    def _watch(self, hooks: ExitStack) -> None:
        def arrive(name: str, plugin: Any, types: Any, module: nn.Module, args: Any, kwargs: Any) -> Any:
            def note(value: Any, feature_type: Any) -> Any:
                tensor, _ = plugin.unwrap(value) or (value, None)
                if not isinstance(tensor, Tensor):
                    return value
                self.arrivals.append(Arrival(name, feature_type, tensor))
                is_plain = tensor is value and plugin.takes_wrapped(module)
                return plugin.wrap(tensor, feature_type) if is_plain else value

            leading = tuple(map(note, args, types))
            named = zip(signature_of(module).positional if kwargs else (), types, strict=False)
            by_name = {key: note(kwargs[key], feature_type) for key, feature_type in named if key in kwargs}
            return (*leading, *args[len(leading) :]), kwargs | by_name

        for (name, module), plugin in itertools.product(self._analyzer.modules.items(), self._analyzer.plugins):
            if not isinstance(module, torch.jit.ScriptModule) and (types := plugin.input_types(module)):
                hook = partial(arrive, describe_module(name), plugin, types)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for layer in self._analyzer.weighted:
            if not isinstance(layer, torch.jit.ScriptModule):
                # Ahead of the user's hooks, one of which may pass the output through a further layer.
                hooks.enter_context(layer.register_forward_hook(self.counter.mark, prepend=True))
