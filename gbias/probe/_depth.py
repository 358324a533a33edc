"""A model's depth: the most weighted layers on any path from the input to the output."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gbias.plugin import Plugin, _first_answer
from gbias.probe._declared import Declared

_LAYERS = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd)
_NOT_LAYERS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.PReLU, nn.Embedding)


def find_layers(model: nn.Module, plugins: Sequence[Plugin]) -> tuple[list[nn.Module], list[str]]:
    """The weighted layers, and the names of weights that belong to no module of a known kind."""
    layers: dict[nn.Module, None] = {}
    unknown: list[str] = []

    def visit(module: nn.Module, prefix: str) -> None:
        answers = [plugin.is_layer(module) for plugin in plugins]
        if isinstance(module, _LAYERS) or any(answers):
            layers[module] = None
        elif not isinstance(module, _NOT_LAYERS) and False not in answers:
            own = module.named_parameters(recurse=False)
            unknown.extend(prefix + name for name, weight in own if weight.numel() > 1 and "bias" not in name)
            for name, child in module.named_children():
                visit(child, f"{prefix}{name}.")

    visit(model, "")
    return list(layers), unknown


def cannot_count(cause: str) -> ValueError:
    return ValueError(f"The depth cannot be read from the model: {cause}. Pass depth=, its number of layers.")


class DepthCounter:
    """Marks each layer's output in the autograd graph. So shortcuts, side branches and unused layers add
    nothing, and a layer that is called twice counts twice."""

    def __init__(self) -> None:
        self._marked: dict[Any, int] = {}

    def mark(self, module: nn.Module, args: Any, result: Any) -> None:
        tensor, _ = _first_answer("unwrap", result) or (result, None)
        if isinstance(tensor, Tensor):
            # An in-place activation on a view cuts the view's own node out of the graph.
            node = (tensor if tensor._base is None else tensor._base).grad_fn
            self._marked[node] = module.depth if isinstance(module, Declared) else 1

    def between(self, x: Tensor, y: Tensor) -> int | None:
        """The layers on the longest path from the leaf x to y, or None if there is no path."""
        if y.grad_fn is None:
            return None
        depths: dict[Any, int | None] = {None: None, torch.autograd.graph.get_gradient_edge(x).node: 0}
        pending: list[Any] = [y.grad_fn]
        while pending:
            node = pending[-1]
            sources = [source for source, _ in node.next_functions]
            waiting = [source for source in sources if source not in depths]
            if waiting:
                pending += waiting
                continue
            reached = [depth for source in sources if (depth := depths[source]) is not None]
            depths.setdefault(node, max(reached) + self._marked.get(node, 0) if reached else None)
            pending.pop()
        return depths[y.grad_fn]
