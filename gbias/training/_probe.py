"""Recording analyses over a training loop."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from gbias.analysis import Record, analyse, beside_control, orbit_record
from gbias.common import torch_internals, whole_number
from gbias.files import FileName
from gbias.models import (
    Arguments,
    Batch,
    Call,
    Control,
    Model,
    Names,
    Options,
    OutputChoice,
    Replica,
    Runner,
    cannot_read,
    fixed_batches,
    known_action,
    process_group,
    switched,
    weighted_layers,
)
from gbias.runs import Run, Writer, origin
from gbias.spaces import SpaceLike
from gbias.symmetry import Inputs, Orbits
from gbias.training._history import History, Log, read_log
from gbias.training._hook import check_not_rewritten, watch
from gbias.widths import survey_for_record, survey_options

_INSIDE_GRAPH = (
    "The model is inside a compiled graph that may not break, as with fullgraph=True, where the probe cannot "
    "run and records nothing. Attach to the module that torch.compile returns, or call probe.record()."
)


class Probe:
    """What `gbias.attach` returns. `history` lists the records, and `step` counts the training passes."""

    def __init__(
        self,
        runner: Runner,
        every: int,
        fixed: list[Batch] | None,
        history: History,
        orbits: Orbits | None,
        surveyor: Runner | None,
    ) -> None:
        self._history, self._every, self._fixed, self._orbits = history, every, fixed, orbits
        self._runner: Runner | None = runner
        self._surveyor, self._busy = surveyor, False
        self._unwatch = watch(runner.root, self._before_forward, lambda: history.warn_once(_INSIDE_GRAPH))

    @property
    def history(self) -> list[Record]:
        """The records so far, in the order of their steps."""
        return self._history.records

    @property
    def step(self) -> int:
        """The number of training passes so far. Set it if training resumes from a checkpoint."""
        return self._history.step

    @step.setter
    def step(self, step: int) -> None:
        self._history.step = whole_number(step, "step", minimum=0)

    def record(self, inputs: object = None) -> Record:
        """Adds a record now, such as one after the last step.

        Args:
            inputs: What to measure on. The default is those given to `attach`.
        """
        if self._runner is None:
            raise ValueError(
                "The probe is detached. Call record() inside the with block, or use gbias.analyze."
            )
        batches = self._fixed if inputs is None else _read_batches(self._runner, inputs)
        if batches is None:
            raise ValueError("There is no batch to measure on. Pass one to record(), or inputs= to attach().")
        self._record(self._runner, batches, wait=True)
        return next(record for record in reversed(self.history) if record.step == self.step)

    def detach(self) -> None:
        """Removes the hook and lets go of the model. Leaving the `with` block does this."""
        self._detach(wait=True)

    def __enter__(self) -> Probe:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._detach(wait=error_type is None)
        if error_type is None and not self.step and not self.history and not self._history.warned:
            self._history.warn_once(
                "The probe saw no training pass. It counts calls of model(x), not model.forward(x), in "
                "training mode with gradients on. If the model is compiled, attach to the compiled module."
            )

    def __repr__(self) -> str:
        summary = f"Probe with {len(self.history):,} records over {self.step:,} training passes"
        return f"{summary}\n\n{self.history[-1]}" if self.history else summary

    def _repr_html_(self) -> str:
        return Run(self.history, "probe")._repr_html_()

    def _detach(self, wait: bool) -> None:
        self._unwatch()
        self._unwatch = lambda: None
        self._runner = self._fixed = self._orbits = self._surveyor = None
        self._history.close(wait)

    def _before_forward(self, model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        is_for_training = model.training and (torch.is_grad_enabled() or torch_internals.is_inside_function())
        # During a backward pass, a checkpoint is repeating a call that was already counted.
        if self._busy or not is_for_training or torch_internals.is_in_backward():
            return
        self._history.poll()
        if self._runner is not None and self._history.step % self._every == 0:
            with self._history.guard():
                self._record(self._runner, self._fixed or [Batch(Arguments(args, kwargs))], wait=False)
        self._history.step += 1

    def _record(self, runner: Runner, batches: list[Batch], wait: bool) -> None:
        parts = None
        try:
            if torch_internals.is_under_transform() or (
                torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            ):
                raise ValueError(
                    "It cannot run inside torch.func or a CUDA graph. Call probe.record() outside."
                )
            parts = switched(
                partial(self._measure, runner, batches), [(partial(setattr, self, "_busy"), False, True)]
            )
        finally:
            self._history.add(runner.root, parts, wait)

    def _measure(self, runner: Runner, batches: list[Batch]) -> list[Record]:
        """A record for each batch."""
        facts = {"step": self.step, **origin(runner.root)}

        def work(replica: Replica) -> Record:
            result = analyse(replica, with_data=runner.control is not None and replica.runner is runner)
            return result._light(Record, "cpu", **facts)

        if not batches[0].is_loaded:
            check_not_rewritten(runner, batches[0])
        leads = runner.map(work, batches, False, beside=beside_control) if runner.options.has_more else []
        if self._orbits is not None:
            followed = _follow(
                self._orbits, batches, leads[0].depth if leads else runner.options.depth or 2, facts
            )
            pairs = zip(leads, followed, strict=False)
            leads = [
                replace(a, orbits=b.orbits, _caveats=[*a._caveats, *b._caveats]) for a, b in pairs
            ] or followed
        if self._surveyor is not None:
            with self._history.guard("skipped a survey"):
                leads[0] = replace(leads[0], survey=survey_for_record(self._surveyor, batches))
        return leads


def _follow(orbits: Orbits, batches: list[Batch], depth: int, facts: Mapping[str, object]) -> list[Record]:
    """A record for each batch. The last has the equivariance errors, which are over all of them."""
    meters = {runner: orbits.new_meter() for runner in filter(None, (orbits.runner, orbits.runner.control))}

    def work(replica: Replica) -> Record:
        meter = meters[replica.runner]
        found = orbits.measure(replica, meter)
        is_last = next(counts[replica.runner]) == len(batches)
        record = orbit_record(found, meter.errors() if is_last else {}, depth)
        concerns = orbits.concerns({name: each.spectrum for name, each in found.items()})
        return replace(record, _caveats=concerns)._light(Record, "cpu", **facts)

    counts = {runner: itertools.count(1) for runner in meters}
    return orbits.runner.map(work, batches, False, beside=beside_control)


def _read_batches(runner: Runner, inputs: object) -> list[Batch]:
    return fixed_batches(runner.signature, inputs, runner.options.kwargs)


def attach(
    model: Model,
    space: SpaceLike | None = None,
    depth: int | None = None,
    every: int = 100,
    inputs: object = None,
    path: FileName | None = None,
    *,
    resume: bool | None = None,
    output: OutputChoice = None,
    layers: Names | None = None,
    activations: bool = False,
    watch: Names | None = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    log: Log = None,
    gather: bool | None = None,
    check: bool | None = None,
    neurons: bool = False,
    orbits: Names | bool = False,
    max_degree: int | None = None,
    moves: Inputs = None,
    control: Control = None,
    survey: Names | bool = False,
) -> Probe:
    """Records what `analyze` returns just before training passes 0, `every`, 2·`every`, ...

    A training pass is a call of the model in training mode with gradients on. So validation is not counted, and
    with gradient accumulation each batch is. Call `probe.record()` for a record after the last step. Wrong
    arguments raise here; a later failure warns, and training goes on.

    Args:
        model: The module that training calls. If it is compiled, pass what `torch.compile` returned. A method
            or function of one module works together with `inputs`. A scripted model takes no hooks.
        space: As for `analyze`.
        depth: As for `analyze`.
        every: The training passes between records.
        inputs: What to measure on, as for `analyze`. The default is the training pass's own arguments. A loader
            is read once, here, and its batches are kept.
        path: A file that each record is saved to as it is made, for `gbias.load`.
        resume: True appends to a run that is already at `path`, and goes on counting its steps. Its space and
            depth must be the same. Otherwise such a path raises `FileExistsError`.
        output: As for `analyze`.
        layers: As for `analyze`.
        activations: As for `analyze`.
        watch: As for `analyze`.
        wrt: As for `analyze`.
        batch: As for `analyze`.
        kwargs: Further keyword arguments of the model. They go with `inputs`.
        floor: As for `analyze`.
        log: A TensorBoard `SummaryWriter`, a function that takes a dict of scalars such as `wandb.log`, or a
            list of those. They get medians under "gbias/": `norm`, `relative_norm`, `effective_rank` and
            `effective_rank_p1`, and the last two also with `chance_`, `control_` or `data_` in front. Further
            results are under "gbias/layers/NAME/", and likewise for `activations`, `watched` and `orbits`. A
            survey gives "gbias/survey/NAME/effective_rank". The dict also has "step".
        gather: Whether every rank gets the samples of all ranks, while only rank 0 logs and writes. That is the
            default if torch.distributed is initialised. Pass False for a probe on one rank only, or for ranks
            that train different models.
        check: As for `analyze`. By default assumed spaces are tested once, and with True every layer is tested
            in every record.
        neurons: As for `analyze`.
        orbits: Layers by name, or True for the model's output, which is then named "output". Each record's
            `orbits` holds what `orbit_spectrum` gives for them, and the `equivariance_error` of each that has a
            space. A dict gives spaces to layers that declare none. With `wrt=False` no gradient is taken at the
            input.
        max_degree: As for `orbit_spectrum`.
        moves: As for `orbit_spectrum`.
        control: As for `analyze`.
        survey: The layers to survey in each record, as for `gbias.survey`. True takes those of `layers`, or all
            if there are none.

    Returns:
        A probe, whose `history` has the records. Use it in a `with` block, or call its `detach`.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> model = nn.Linear(8, 1)
        >>> with gbias.attach(model, "D4", every=10) as probe:
        ...     for _ in range(25):
        ...         model(torch.randn(4, 8)).sum().backward()
        >>> [record.step for record in probe.history]
        [0, 10, 20]
    """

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
        check=check,
        neurons=neurons,
        has_orbits=orbits is not False and orbits is not None,
    )
    runner = Runner(model, options, control)
    every, sinks = whole_number(every, "every"), read_log(log)
    if isinstance(runner.root, torch.jit.ScriptModule):
        raise TypeError("A scripted model takes no hooks. Attach before scripting, or call gbias.analyze.")
    if runner.root is not runner.model and (inputs is None or type(runner.root) is nn.ModuleList):
        raise TypeError(
            "A probe counts the calls of one module, and cannot see those of a function. Attach to the module, "
            "or to a function of that module alone together with inputs=."
        )
    runner.check_safe()
    fixed = None if inputs is None else _read_batches(runner, inputs)
    if fixed is not None:
        call = Call(runner, runner.signature.arguments(fixed[0].inputs, {}))
        known_action(call.input, call.samples, runner)
    elif kwargs:
        raise ValueError(
            "kwargs= goes with inputs=. Without them the probe repeats the training pass's own call."
        )
    elif options.space is None and not (runner.has_types or options.layers or options.watch):
        raise cannot_read("it has no escnn or e3nn module")
    if options.has_more and not options.depth:
        weighted_layers(runner.root, runner.plugins)
    along = None
    if options.has_orbits:
        if space is None:
            raise ValueError("orbits= needs space=, which says how the group acts on the input.")
        names = None if isinstance(orbits, bool) else orbits
        along = Orbits(model, space, names, max_degree, moves, batch, kwargs, floor, control)
        if fixed is not None:
            along.read(Call(along.runner, runner.signature.arguments(fixed[0].inputs, {})))
    surveyor = None
    if survey is not False and survey is not None:
        chosen = (options.layers or "all") if survey is True else survey
        surveyor = Runner(model, survey_options(space, chosen, output, None, batch, kwargs, floor))
    history = History(sinks, process_group(model, gather, unless_wrapped=True))
    if path is not None:
        writer = Writer(path, resume)
        history.step = writer.first_step
        if history.is_writer:
            writer.start(options.space, options.depth, runner.root)
            history.sinks.append(writer)
            history.on_close.append(writer.close)
    return Probe(runner, every, fixed, history, along, surveyor)
