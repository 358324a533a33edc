"""Recording analyses over a training loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.module_tracker import ModuleTracker

from gbias._checks import GbiasWarning, whole_number
from gbias.probe._analysis import Record
from gbias.probe._analyzer import Analyzer
from gbias.probe._compiled import outside_graphs

_INSIDE_GRAPH = (
    "The model is inside torch.compile(fullgraph=True), where the probe cannot run and records nothing. "
    "Attach to the module that torch.compile returns."
)


class Probe:
    """What `gbias.attach` returns. `history` lists the records, and `step` counts the training passes."""

    def __init__(self, analyzer: Analyzer, every: int, inputs: Any) -> None:
        self.history: list[Record] = []
        self.step = 0
        self._every, self._inputs = every, inputs
        self._analyzer: Analyzer | None = analyzer
        self._busy = False
        self._tracker = ModuleTracker()
        self._warned: set[str] = set()
        hook = _Hook(outside_graphs(self._before_forward, partial(self._warn_once, _INSIDE_GRAPH)))
        self._handle = analyzer.model.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)

    def record(self, inputs: Any = None) -> Record:
        """Adds a record now, such as one after the last step. `inputs` defaults to those given to `attach`."""
        inputs = self._inputs if inputs is None else inputs
        if inputs is None and self._analyzer is not None:
            raise ValueError("There is no batch to look at. Pass one to record(), or inputs= to attach().")
        return self._record((inputs,), {})

    def detach(self) -> None:
        """Removes the hook and lets go of the model. Leaving the `with` block does this."""
        self._handle.remove()
        self._analyzer = self._inputs = None

    def __enter__(self) -> Probe:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.detach()
        if error_type is None and not self.step and not self.history and not self._warned:
            self._warn_once(
                "The probe saw no training pass. It counts calls of model(x), not model.forward(x), in "
                "training mode with gradients on. If the model is compiled, attach to the compiled module."
            )

    def __repr__(self) -> str:
        summary = f"Probe with {len(self.history):,} records over {self.step:,} training passes"
        return f"{summary}\n\n{self.history[-1]}" if self.history else summary

    def _before_forward(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # During a backward pass, a checkpoint is repeating a call that was already counted.
        if self._busy or not model.training or not torch.is_grad_enabled() or self._tracker.is_bw:
            return
        if self.step % self._every == 0:
            try:
                self._record(*((args, kwargs) if self._inputs is None else ((self._inputs,), {})))
            except Exception as error:  # Whatever went wrong with the measurement, the training goes on.
                self._warn_once(f"The probe skipped a record after a {type(error).__name__}. {error}")
        self.step += 1

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Record:
        if self._analyzer is None:
            raise ValueError(
                "The probe is detached. Call record() inside the with block, or use gbias.analyze."
            )
        self._busy = True
        try:
            # Our own pair of hooks keeps a surrounding checkpoint from counting our pass as part of its own.
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
                analysis = self._analyzer(args, kwargs)
        finally:
            self._busy = False
        self.history.append(analysis._as_record(self.step))
        for concern in analysis._concerns():
            self._warn_once(concern)
        return self.history[-1]

    def _warn_once(self, message: str) -> None:
        topic = message.partition(":")[0]  # What follows, such as the samples, differs from step to step.
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(f"Step {self.step} (not repeated). {message}", GbiasWarning, stacklevel=1)


class _Hook:
    """A copy of the model gets an idle hook. Pickled models name this class, so it must stay here."""

    def __init__(self, function: Callable[..., None] | None = None) -> None:
        self._function = function

    def __call__(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._function is not None:
            self._function(model, args, kwargs)

    def __reduce__(self) -> tuple[type[_Hook], tuple[()]]:
        return _Hook, ()


def attach(
    model: nn.Module,
    space: Any = None,
    depth: int | None = None,
    every: int = 100,
    inputs: Any = None,
    *,
    output: int | Callable[[Any], Any] | None = None,
    floor: float | None = None,
) -> Probe:
    """Records what `analyze` returns just before training passes 0, `every`, 2·`every`, ...

    A training pass is a call of the model in training mode with gradients on. The probe looks at that pass's
    batch, or at `inputs` if given. Wrong arguments raise here; a later failure warns, and training goes on.
    """
    analyzer = Analyzer(model, space, depth, output, floor)
    if isinstance(analyzer.model, torch.jit.ScriptModule):
        raise TypeError("A scripted model takes no hooks. Attach before scripting, or call gbias.analyze.")
    if inputs is not None:
        analyzer.check_inputs(inputs)
    return Probe(analyzer, whole_number(every, "every"), inputs)
