"""A model's depth: the most weighted layers on any path from the input to the output."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._declared import Declared
from gbias.models._graph import Graph, Node, node_of, nodes_behind
from gbias.models._submodules import modules_of, weights_of
from gbias.models._trees import leaves
from gbias.plugin import Plugin

_LAYERS = (nn.Linear, nn.Bilinear, nn.MultiheadAttention, torch_internals.Convolution)
_NOT_LAYERS = (torch_internals.Normalisation, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.PReLU, nn.Embedding)


def weighted_layers(model: nn.Module, plugins: Sequence[Plugin]) -> list[nn.Module]:
    """The modules that add to the depth. Weights that belong to no module of a known kind are refused."""
    layers: dict[int, nn.Module] = {}
    unknown: list[str] = []

    def visit(module: nn.Module, prefix: str, is_in_layer: bool) -> None:
        answers = [plugin.is_layer(module) for plugin in plugins]
        is_layer = isinstance(module, _LAYERS) or any(answers)
        is_known = is_layer or isinstance(module, _NOT_LAYERS) or False in answers
        own = [
            (name, weight)
            for name, weight in torch_internals.parameters_of(module).items()
            if weight is not None
        ]
        # A layer inside a subclass of another may come before it, after it or beside it.
        if not is_known or (is_layer and is_in_layer):
            unknown.extend(prefix + name for name, weight in own if weight.numel() > 1 and "bias" not in name)
        elif is_layer:
            layers[id(module)] = module
        if isinstance(module, Declared | nn.MultiheadAttention):
            return
        for name, child in torch_internals.children_of(module):
            if not (is_known and (name == "parametrizations" or isinstance(child, nn.ParameterList))):
                visit(child, f"{prefix}{name}.", is_in_layer or is_layer)

    visit(model, "", False)
    if unknown:
        raise cannot_count(f"the weight {unknown[0]!r} is in no layer of a known kind")
    if not layers:
        raise cannot_count("it has no weighted layer")
    return list(layers.values())


def cannot_count(cause: str) -> ValueError:
    return ValueError(f"The depth cannot be read from the model: {cause}. Pass depth=, its number of layers.")


class DepthCounter:
    """Marks each layer's output in the autograd graph. So shortcuts, side branches and unused layers add
    nothing, and a layer that is called twice counts twice. So does attention, for its two projections."""

    def __init__(self, layers: Sequence[nn.Module], hooks: ExitStack) -> None:
        self._marked: dict[Node, int] = {}
        self.misses_layers = False
        for layer in layers:
            if not isinstance(layer, torch.jit.ScriptModule):
                # Ahead of the user's hooks, one of which may pass the output through a further layer.
                hooks.enter_context(layer.register_forward_hook(self._mark, prepend=True))

    def _mark(self, module: nn.Module, args: object, result: object) -> None:
        self.misses_layers |= torch_internals.is_inside_function()
        for tensor in (leaf.tensor for leaf in leaves(result)[:1]):
            # An in-place activation on a view cuts the view's own node out of the graph. A view that
            # TorchScript has differentiated as a whole has a node, and its base has none.
            node = torch_internals.base_of(tensor).grad_fn or tensor.grad_fn
            self._marked[node] = (
                module.depth if isinstance(module, Declared) else 1 + isinstance(module, nn.MultiheadAttention)
            )

    def longest(self, x: Tensor, y: Tensor, graph: Graph | None = None) -> int | None:
        """The layers on the longest path from the leaf x to y, or None if there is no path."""
        depths = {node_of(x): 0}
        for node, sources in (graph or nodes_behind(y)).items():
            deepest = -1
            for source, _ in sources:
                if (depth := depths.get(source, -1)) > deepest:
                    deepest = depth
            if deepest >= 0:
                depths[node] = deepest + self._marked.get(node, 0)
        return depths.get(y.grad_fn)


class StrayWeights:
    """Finds a layer that acts without being called, as in F.linear(x, layer.weight), and so leaves no mark.

    Its weights require a gradient only outside its call, so only such a use puts them in the graph. The modules
    must be copies. The weights of their `originals` are in the graph only by such a use too.
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        originals: Mapping[str, nn.Module],
        layers: Sequence[nn.Module],
        hooks: ExitStack,
    ) -> None:
        self._names: dict[int, str] = {}
        known = set(map(id, layers))
        for name, module in modules.items():
            if id(module) in known or isinstance(module, nn.Embedding):
                # escnn keeps the filter that it evaluates with in a buffer. e3nn's output_mask is no weight.
                buffers = [
                    buffer for key, buffer in torch_internals.buffers_of(module).items() if "mask" not in key
                ]
                weights = list(weights_of(modules_of(module).values()))
                weights += [buffer for buffer in buffers if buffer is not None and buffer.is_floating_point()]
                self._names.update(dict.fromkeys(map(id, [*weights, *weights_of([originals[name]])]), name))
                for weight in weights:  # A later pass may write to a buffer in place.
                    hooks.callback(weight.requires_grad_, weight.requires_grad)
                _require_gradients(weights, True)
                enter, leave = (partial(_require_gradients, weights, flag) for flag in (False, True))
                hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))

    def refuse_any_in(self, graph: Graph) -> None:
        for node, sources in graph.items():
            if not sources and (name := self._names.get(id(getattr(node, "variable", None)))):
                raise cannot_count(f"the weights of {name!r} are used outside a call of that module")


def _require_gradients(weights: Sequence[Tensor], flag: bool, *hook_arguments: object) -> None:
    for weight in weights:
        weight.requires_grad_(flag)
