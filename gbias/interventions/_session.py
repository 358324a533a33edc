"""One watched pass of a model, which finds its spaces by the rules of `analyze`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from torch import Tensor

from gbias.analysis import Analyzer
from gbias.models import Forward, Options, is_many_batches, isolated, may_differentiate_inside, read_space
from gbias.spaces import Action

Result = TypeVar("Result")


class Session:
    def __init__(
        self, model: Any, inputs: Any, space: Any, layer: str | None, wrt: Any, batch: Any, kwargs: Any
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
            batch=batch,
            kwargs=kwargs,
            floor=None,
        )
        self.analyzer = Analyzer(model, options)
        self.call, self._action = self.analyzer.read(self.analyzer.fixed_batches(inputs)[0])

    def watch(self, output: Any, use: Callable[[Forward], Result], is_linked: bool = False) -> Result:
        """`use` runs while the model is isolated. With `is_linked`, gradients reach the model's own weights."""
        analyzer = self.analyzer
        analyzer.options.output = output
        modules = list(analyzer.modules.values())

        def attempt(keeps_graph: bool) -> Result:
            with isolated(analyzer.model, modules, self.call.device, is_linked), ExitStack() as hooks:
                return use(Forward(analyzer, self.call, hooks, keeps_graph))

        try:
            return attempt(keeps_graph=False)
        except (RuntimeError, ValueError) as error:
            if not may_differentiate_inside(error):
                raise
        return attempt(keeps_graph=True)

    def input_action(self, forward: Forward, x: Tensor) -> tuple[Action, Callable[[Tensor], Tensor]]:
        """And what brings a tensor like the input into the shape that it acts on."""
        if self._action is not None:
            return self._action, lambda tensor: tensor
        action, arrange, _ = read_space(x, forward.arrivals, forward.counter)
        return action, lambda tensor: tensor if arrange is None else arrange(tensor[:, None])[:, 0]
