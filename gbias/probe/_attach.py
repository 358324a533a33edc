"""Recording analyses over a training loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gbias._checks import whole_number
from gbias.probe._probe import Probe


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
    path: Any = None,
    *,
    resume: bool | None = None,
    output: Any = None,
    layers: Any = None,
    activations: bool = False,
    watch: Any = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, Any] | None = None,
    floor: float | None = None,
    log: Any = None,
    gather: bool | None = None,
) -> Probe:
    """Records what `analyze` returns just before training passes 0, `every`, 2·`every`, ...

    A training pass is a call of the model in training mode with gradients on. The probe looks at that pass's
    batch, or at `inputs` if given. `log` is a TensorBoard writer, or a function that takes a dict of scalars.
    `path` is a file that each record is saved to, for `gbias.load`. A run that is already there is continued,
    with a warning unless `resume` is True, or refused if it is False. Wrong arguments raise here; a later
    failure warns, and training goes on.
    """
    # Here, so that `import gbias` stays quick.
    from gbias.probe._analyzer import Analyzer
    from gbias.probe._history import History
    from gbias.probe._logging import read_log
    from gbias.probe._options import Options
    from gbias.probe._runs._writer import Writer
    from gbias.probe._shards import process_group
    from gbias.probe._space import cannot_read

    options = Options(
        space=space,
        depth=depth,
        output=output,
        layers=layers,
        activations=activations,
        watch=watch,
        wrt=wrt,
        batch=batch,
        kwargs=kwargs,
        floor=floor,
    )
    analyzer, every, sinks = Analyzer(model, options), whole_number(every, "every"), read_log(log)
    if isinstance(analyzer.model, torch.jit.ScriptModule):
        raise TypeError("A scripted model takes no hooks. Attach before scripting, or call gbias.analyze.")
    fixed = None if inputs is None else analyzer.fixed_batches(inputs)
    if fixed is not None:
        analyzer.read(fixed[0])
    elif kwargs:
        raise ValueError(
            "kwargs= goes with inputs=. Without them the probe repeats the training pass's own call."
        )
    elif options.space is None and not (analyzer.plugins or options.layers or options.watch):
        raise cannot_read("it has no escnn or e3nn module")
    analyzer.check_depth()
    history = History(sinks, process_group(model, gather, unless_wrapped=True))
    if path is not None:
        writer = Writer(path, resume)
        history.step = writer.first_step
        if history.is_writer:
            writer.start(options.space, options.depth, analyzer.model)
            history.sinks.append(writer)
            history.on_close.append(writer.close)
    return Probe(analyzer, every, fixed, history, _Hook)
