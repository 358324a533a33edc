"""The analysis of a model on one batch or on many."""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from gbias.analysis._linearize import Findings, linearize
from gbias.analysis._results import Analysis
from gbias.analysis._spectra import Meter
from gbias.models import (
    Arguments,
    Call,
    Declared,
    DeclaredPlugin,
    Forward,
    LayerSpaces,
    Options,
    cannot_count,
    check_no_batch_statistics,
    describe_module,
    find_layers,
    fixed_batches,
    isolated,
    known_action,
    may_differentiate_inside,
    modules_of,
    on_device,
    out_of_reach,
    read_watch,
    select_layers,
    signature_of,
    weights_of,
)
from gbias.plugin import plugins_for


class Analyzer:
    """Checks the arguments once, so that a probe can refuse them before training starts."""

    def __init__(self, model: Any, options: Options) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, received {type(model).__name__}.")
        self.model, self.options = without_parallel(model), options
        self.signature = signature_of(self.model)
        self._keeps_graph = False
        self._survey(modules_of(self.model))

    def _survey(self, modules: dict[str, nn.Module]) -> None:
        self.modules, options = modules, self.options
        self.plugins = plugins_for(self.modules.values())
        # Among modules that declare their types, one that does not is unlikely to share the input's.
        self.spaces = LayerSpaces(options.space, serves_patterns=not self.plugins)
        if any(isinstance(module, Declared) for module in self.modules.values()):
            self.plugins.append(DeclaredPlugin())
        check_no_batch_statistics(self.modules)
        self.layers, self._scripted = select_layers(self.model, options.layers)
        self._watched = read_watch(self.model, options.watch, options.space)
        self.weighted, self._unknown = ([], []) if options.depth else find_layers(self.model, self.plugins)

    def check_depth(self) -> None:
        if self.options.depth is None and self._unknown:
            raise cannot_count(f"the weight {self._unknown[0]!r} is in no layer of a known kind")
        if self.options.depth is None and not self.weighted:
            raise cannot_count("it has no weighted layer")

    def dtypes(self) -> set[torch.dtype]:
        return {weight.dtype for weight in weights_of(self.modules.values())}

    def read(self, arguments: Arguments) -> tuple[Call, Any]:
        """The call, and the action on its input if that is known without running it."""
        call = Call(
            self.model, self.signature, arguments, self.options, next(weights_of(self.modules.values()), None)
        )
        action = known_action(call, self.options.space, bool(self.plugins))
        self.check_depth()
        return call, action

    def fixed_batches(self, inputs: Any) -> list[Arguments]:
        return fixed_batches(self.signature, inputs, self.options.kwargs)

    def over(self, batches: Iterable[Arguments]) -> list[Analysis]:
        """Without the gradients, so that nothing but the results grows with the data."""
        device = next((weight.device for weight in weights_of(self.modules.values())), None)
        results = (self(on_device(arguments, device)) for arguments in batches)
        return [result._light(Analysis, result.spectrum.floor.device) for result in results]

    @torch.inference_mode(False)
    def __call__(self, arguments: Arguments) -> Analysis:
        modules = modules_of(self.model)
        if list(map(id, modules.values())) != list(map(id, self.modules.values())):
            self._survey(modules)  # Training has added or replaced some.
        call, action = self.read(arguments)
        try:
            return self._analyse(call, action, self._keeps_graph)
        except (RuntimeError, ValueError) as error:
            if not may_differentiate_inside(error):
                raise
        try:
            analysis = self._analyse(call, action, keeps_graph=True)
        except RuntimeError as error:
            if may_differentiate_inside(error):
                raise out_of_reach() from error
            raise
        self._keeps_graph = True
        return analysis

    def _analyse(self, call: Call, action: Any, keeps_graph: bool) -> Analysis:
        found, caveats = Findings(), self._caveats()
        with isolated(self.model, list(self.modules.values()), call.device), ExitStack() as hooks:
            samples = {name: watched.sample(name, self.model) for name, watched in self._watched.items()}
            if call.input is not None or self.layers:
                found = linearize(self, call, Forward(self, call, hooks, keeps_graph), action)
        depth = self.options.depth or (found.at_input and found.at_input.depth)
        if not depth:
            raise cannot_count("there is no input to count from")
        watched = {
            name: Meter(1, depth, self.options.floor, x.dtype).values(
                x, None, on, "tensor", subject=f"tensor {name!r}"
            )
            for name, (x, on, _) in samples.items()
        }
        lead = found.at_input or [*found.layers.values(), *watched.values()][0]
        if found.at_input is None:
            found.notes.insert(
                0, f"No input is differentiated, so the leading figures are of the {lead.subject}."
            )
        notes = [
            *lead._assumptions,
            *found.notes,
            *(note for *_, doubts in samples.values() for note in doubts),
        ]
        parts: dict[str, Any] = {"layers": found.layers, "activations": found.activations, "watched": watched}
        return replace(lead, **parts, _caveats=caveats, _assumptions=notes)

    def _caveats(self) -> list[str]:
        affected: dict[str, list[str]] = {}
        for (name, module), plugin in itertools.product(self.modules.items(), self.plugins):
            if caveat := plugin.caveat(module):
                affected.setdefault(caveat, []).append(describe_module(name))
        scripted = [f"Scripted layers cannot be hooked, and are left out: {', '.join(self._scripted)}."]
        return scripted * bool(self._scripted) + [
            f"In {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {caveat}"
            for caveat, names in affected.items()
        ]


def without_parallel(model: nn.Module) -> nn.Module:
    """These wrappers count forward passes against backward ones, so they must not see ours."""
    inner = getattr(model, "_orig_mod", model)
    return inner.module if isinstance(inner, nn.DataParallel | nn.parallel.DistributedDataParallel) else model
