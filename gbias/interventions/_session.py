"""One watched pass of a model, which finds its spaces by the rules of `analyze`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from gbias.probe._analyzer import Analyzer
from gbias.probe._arguments import is_many_batches
from gbias.probe._forward import Forward
from gbias.probe._isolation import isolated
from gbias.probe._options import Options
from gbias.probe._space import read_space
from gbias.spaces._base import Action


class Session:
    def __init__(
        self, model: Any, inputs: Any, space: Any, layer: str | None, wrt: Any, kwargs: Mapping[str, Any] | None
    ) -> None:
        if is_many_batches(inputs):
            raise TypeError("inputs must be one batch. Call this once for each batch of the loader.")
        options = Options(
            space=space if layer is None else None,
            depth=1,
            output=None,
            layers=None if layer is None else {layer: space},
            activations=False,
            watch=None,
            wrt=wrt if layer is None else False,
            batch=None,
            kwargs=kwargs,
            floor=None,
        )
        self.analyzer = Analyzer(model, options)
        self.call, self._action = self.analyzer.read(self.analyzer.fixed_batches(inputs)[0])

    @contextmanager
    def watched(self, output: Any, is_linked: bool = False) -> Iterator[Forward]:
        """The model stays isolated inside. With `is_linked`, gradients reach its own weights."""
        analyzer = self.analyzer
        analyzer.options.output = output
        modules = list(analyzer.modules.values())
        with isolated(analyzer.model, modules, self.call.device, is_linked), ExitStack() as hooks:
            yield Forward(analyzer, self.call, hooks, keeps_graph=False)

    def input_action(self, forward: Forward, x: Tensor) -> tuple[Action, Callable[[Tensor], Tensor]]:
        """And what brings a tensor like the input into the shape that it acts on."""
        if self._action is not None:
            return self._action, lambda tensor: tensor
        action, arrange, _ = read_space(x, forward.arrivals, forward.counter)
        return action, lambda tensor: tensor if arrange is None else arrange(tensor[:, None])[:, 0]

    def owners(self, rows: int) -> Tensor | None:
        """The graph that each row belongs to, or None where the rows are the samples."""
        samples = self.call.samples
        if rows == samples.count:
            return None
        known = [
            owners for owners in (samples.nodes, samples.edges) if owners is not None and len(owners) == rows
        ]
        if samples.count == 1:
            return torch.zeros(rows, dtype=torch.int64, device=self.call.device)
        if not known or not torch.equal(known[0], known[-1]):
            raise ValueError(
                f"It is unclear which sample each of these {rows:,} rows belongs to. Pass one sample."
            )
        return known[0]
