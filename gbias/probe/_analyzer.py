"""One analysis of a model: a watched forward pass, a backward pass, and the spectrum of the gradient."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gbias._checks import whole_number
from gbias.plugin import _plugins_for
from gbias.probe._analysis import Analysis
from gbias.probe._declared import Declared, DeclaredPlugin
from gbias.probe._depth import DepthCounter, StrayWeights, cannot_count, find_layers
from gbias.probe._failure import explaining_failure
from gbias.probe._gradient import check_no_batch_statistics, find_unusable, sample_gradients
from gbias.probe._inputs import Call
from gbias.probe._isolation import isolated
from gbias.probe._output import check_output, select_output
from gbias.probe._space import Arrival, cannot_read, read_space
from gbias.spaces._convert import as_space
from gbias.spectra._floor import read_floor
from gbias.spectra._measure import measure


class Analyzer:
    """Checks the arguments once, so that a probe can refuse them before training starts."""

    def __init__(self, model: Any, space: Any, depth: Any, output: Any, floor: Any) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, received {type(model).__name__}.")
        # These wrappers count forward passes against backward ones, so they must not see ours.
        is_parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
        self.model: nn.Module = model.get_submodule("module") if is_parallel else model
        self._space = None if space is None else as_space(space)
        self._depth = None if depth is None else whole_number(depth, "depth")
        check_output(output)
        self._output, self._floor = output, read_floor(floor)
        self._plugins = _plugins_for(self.model.modules())
        if any(isinstance(module, Declared) for module in self.model.modules()):
            self._plugins.append(DeclaredPlugin())
        if self._space is None and not self._plugins:
            raise cannot_read("it has no escnn or e3nn module")
        check_no_batch_statistics(self.model)
        self._layers, unknown = find_layers(self.model, self._plugins)
        if depth is None and unknown:
            raise cannot_count(f"the weight {unknown[0]!r} is in no layer of a known kind")
        if depth is None and not self._layers:
            raise cannot_count("it has no weighted layer")

    def check_inputs(self, inputs: Any) -> None:
        shape = tuple(Call(self.model, (inputs,), {}).inputs.shape)
        if self._space is not None:
            self._space._bind(shape)

    @torch.inference_mode(False)
    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Analysis:
        """Linearizes model(*args, **kwargs) in its first argument."""
        call = Call(self.model, args, kwargs)
        assumptions: list[str] = []
        shape, action = tuple(call.inputs.shape), None
        if self._space is not None:
            action = self._space._bind(shape)
        elif call.feature_type is not None:
            action = as_space(call.feature_type)._bind(shape, narrow=True)
        with isolated(self.model, call.inputs.device), ExitStack() as hooks:
            arrivals, counter = self._watch(hooks)
            strays = None if self._depth else StrayWeights(self.model, self._layers, hooks)
            x = call.inputs.detach().clone().requires_grad_()
            dtypes = {weight.dtype for weight in self.model.parameters() if weight.is_floating_point()}
            with explaining_failure(x, dtypes, arrivals):
                result = call.run(x)
            scores, output = select_output(result, self._output, len(x))
            dtypes |= {x.dtype, scores.dtype}
            gradient = sample_gradients(scores, x, dtypes)
            if strays is not None:
                strays.refuse_any_behind(scores)
            depth = self._depth or counter.between(x, scores)
            if not depth:
                raise cannot_count("no weighted layer lies between the input and the output")
            if action is None:
                action, shape, assumptions = read_space(x, arrivals, counter)
        skipped, unusable = find_unusable(gradient, scores.detach())
        usable = gradient.reshape(len(x), -1).masked_fill(unusable[:, None], 0).reshape(shape)
        precision = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        spectrum = measure(action._from_gradient(usable), action, self._floor, precision)._without(unusable)
        read = [name for name, given in (("space", self._space), ("depth", self._depth)) if given is None]
        return Analysis(spectrum, depth, output, skipped, self._caveats(), assumptions, read, gradient)

    def _caveats(self) -> list[str]:
        affected: dict[str, list[str]] = {}
        for (name, module), plugin in itertools.product(self.model.named_modules(), self._plugins):
            if caveat := plugin.caveat(module):
                affected.setdefault(caveat, []).append(_describe(name))
        return [
            f"In {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {caveat}"
            for caveat, names in affected.items()
        ]

    def _watch(self, hooks: ExitStack) -> tuple[list[Arrival], DepthCounter]:
        arrivals: list[Arrival] = []
        counter = DepthCounter()

        def arrive(name: str, plugin: Any, types: Any, module: nn.Module, args: tuple[Any, ...]) -> Any:
            passed = list(args)
            for index, (value, feature_type) in enumerate(zip(args, types, strict=False)):
                tensor, _ = plugin.unwrap(value) or (value, None)
                if isinstance(tensor, Tensor):
                    arrivals.append(Arrival(name, feature_type, tensor))
                    if tensor is value and plugin.takes_wrapped(module):
                        passed[index] = plugin.wrap(tensor, feature_type)
            return tuple(passed)

        for (name, module), plugin in itertools.product(self.model.named_modules(), self._plugins):
            if not isinstance(module, torch.jit.ScriptModule) and (types := plugin.input_types(module)):
                hook = partial(arrive, _describe(name), plugin, types)
                hooks.enter_context(module.register_forward_pre_hook(hook))
        for layer in self._layers:
            hooks.enter_context(layer.register_forward_hook(counter.mark))
        return arrivals, counter


def _describe(name: str) -> str:
    return f"module {name!r}" if name else "the model"
