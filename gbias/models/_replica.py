"""A model's twin at work, and the guards that keep the work from reaching the original."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from gbias.common import torch_internals
from gbias.models._arguments import Arguments, Batch
from gbias.models._forces import KeepGraph, may_differentiate_inside, out_of_reach
from gbias.models._isolation import Aside, Result
from gbias.models._references import modules_of, names_in, weights_of
from gbias.models._shuffle import shuffle
from gbias.models._sites import Sites, Visit
from gbias.models._subject import Subject
from gbias.models._trees import Leaf, leaves, replace_leaves
from gbias.models._twins import Twins
from gbias.models._weights import Watched, Weight
from gbias.spaces import as_space

Value = TypeVar("Value")

MOST_BYTES_COPIED = 2**26
"""Larger models share their weights with the twin, at the price of a check on every operation."""


@dataclass(frozen=True)
class Plan:
    """Each is quick and serves most models. One that needs otherwise shows it in a pass that harms nothing."""

    shares_weights: bool = True
    keeps_graph: bool = False


class Replica:
    """The model's twin, in evaluation mode, with a batch to run on. It lasts as long as the work on it."""

    def __init__(
        self, subject: Subject, plan: Plan, aside: Aside, whole: Mapping[int, Tensor], is_linked: bool
    ) -> None:
        self.subject = subject
        self.graph_keeper = KeepGraph() if plan.keeps_graph else None
        self._plan, self._aside, self._whole, self._is_linked = plan, aside, whole, is_linked
        self._remedy: Plan | None = None
        self._shared, self._routed = set[int](), 0

    def do(
        self, work: Callable[["Replica"], Result], batch: Batch, weight: Tensor | None, halves: set[torch.dtype]
    ) -> Result:
        def moved(leaf: Leaf) -> Tensor:
            if weight is None:
                return leaf.tensor
            device = weight.device if batch.is_loaded else leaf.tensor.device
            return leaf.tensor.to(device, weight.dtype if leaf.tensor.dtype in halves else leaf.tensor.dtype)

        size = sum(
            each.nbytes for each in weights_of(self.subject.modules.values()) if each.layout == torch.strided
        )
        self.is_first, self._budget = batch.is_first, MOST_BYTES_COPIED * (size <= MOST_BYTES_COPIED)
        given = batch.inputs, batch.labels, self.subject.options.kwargs
        self.inputs, self.labels, self._kwargs = replace_leaves(given, moved)
        self._twins = Twins(self._copy, self._aside.ask)
        try:
            self.model, self.root = self._twins(self.subject.model), self._twins(self.subject.root)
            self.modules = {name: self._twins(module) for name, module in self.subject.modules.items()}
            roots = [self.root] if isinstance(self.model, nn.Module) else list(self._twins.roots)
            self._call_module = torch_internals.call_with_own_hooks(self._twins)
            self._route()
            with register_module_forward_pre_hook(partial(self._refuse_original, threading.get_ident())):
                if self.subject.shuffle_seed is not None:
                    with self.guarded():
                        shuffle([twin for _, twin in self._twins.modules], self.subject.shuffle_seed)
                self.caveats = self.subject.caveats(self.modules)
                self._evaluate(roots)
                self.sites = Sites(
                    self.modules,
                    {layer: self._twins(layer.module) for layer in self.subject.layers},
                    self.subject.plugins_for(self.modules.values()),
                )
                result = work(self)
            if self._remedy is not None:
                raise RuntimeError("The model caught an error that gbias raised to keep it from harm.")
            return result
        finally:
            self._twins.close()
            for name in vars(self).keys() - {"_plan", "_remedy"}:
                delattr(self, name)

    def arguments(self, inputs: object) -> Arguments:
        return self.subject.signature.arguments(inputs, self._kwargs)

    def twin(self, value: Value) -> Value:
        """Of a module of the model, or of a function of the user's that may refer to some."""
        twin = self._twins(value)
        self._route()
        return twin

    def run(self, arguments: Arguments, visit: Visit | None = None) -> Any:
        """The model's result. It gets copies of all tensors, since it may write to its arguments."""
        args, kwargs = replace_leaves(arguments, lambda leaf: leaf.tensor.clone())
        self.sites.start(visit)
        with self.guarded(), self._explaining_failure(arguments):
            return self.model(*args, **kwargs)

    def weight(self, watched: Watched, arguments: Arguments) -> Weight:
        """Setting the `data` of its tensor changes the twin alone."""
        with torch.no_grad(), self.guarded():
            tensor, grid = self.twin(watched.read)(self.root), None
        if (
            watched.may_be_kernel()
            and isinstance(tensor, Tensor)
            and tensor.ndim == 2 + watched.space._grid_axes
        ):
            grid = self._grid_under(watched.module_in(self.root), arguments, tensor.ndim)
        return watched.laid_out(self.root, tensor, grid)

    def _grid_under(self, module: nn.Module | None, arguments: Arguments, axes: int) -> tuple[int, ...] | None:
        """That of the first batch of images that the module takes, or that a transposed convolution makes."""
        if module is None or isinstance(module, torch.jit.ScriptModule):
            return None
        seen: list[Leaf] = []
        with module.register_forward_hook(
            lambda _, args, result: seen.extend(
                leaves(result if getattr(module, "transposed", False) else args)
            )
        ):
            self.run(arguments)
        return next(
            (tuple(leaf.tensor.shape[2:]) for leaf in [*seen, *leaves(arguments)] if leaf.tensor.ndim == axes),
            None,
        )

    def guarded(self) -> AbstractContextManager[object]:
        """For the user's code, which must not write to the weights that the twin shares."""
        return torch_internals.BeforeWrites(self._refuse_write) if self._shared else nullcontext()

    def next_plan(self, error: Exception) -> Plan:
        """One that may avoid this error. If there is none, the error stands."""
        if self._remedy is not None and self._remedy != self._plan:
            return self._remedy
        if isinstance(error, RuntimeError | ValueError) and may_differentiate_inside(error):
            if not self._plan.keeps_graph:
                return replace(self._plan, keeps_graph=True)
            if isinstance(error, RuntimeError):
                raise out_of_reach() from error
        raise

    def _copy(self, tensor: Tensor) -> Tensor:
        source = self._whole.get(id(tensor), tensor)
        if self._is_linked:
            return source.clone()
        if not isinstance(tensor, nn.Parameter):
            twin = source.detach().clone()
        elif self._may_share(source):
            self._shared.add(source.untyped_storage().data_ptr())
            twin = nn.Parameter(source.data, tensor.requires_grad)
        else:
            twin = nn.Parameter(source.detach().clone(), tensor.requires_grad)
        if type(twin) in (Tensor, nn.Parameter) and source is tensor:
            vars(twin).update(vars(tensor))
            twin.__class__ = type(tensor) if issubclass(type(tensor), nn.Parameter) else type(twin)
        return twin

    def _may_share(self, weight: Tensor) -> bool:
        """A small model may refer to a large one, such as its teacher."""
        if type(weight.data) is not Tensor or weight.layout != torch.strided or weight.is_inference():
            return False
        self._budget -= weight.nbytes
        return self._plan.shares_weights and self._budget < 0

    def _route(self) -> None:
        for _, twin in self._twins.modules[self._routed :]:
            torch_internals.route_calls(twin, self._call)
        self._routed = len(self._twins.modules)

    def _call(self, twin: nn.Module, /, *args: object, **kwargs: object) -> object:
        if self._aside.is_cancelled:
            raise KeyboardInterrupt
        return self._call_module(twin, *args, **kwargs)

    def _evaluate(self, roots: list[nn.Module]) -> None:
        """Modules that already evaluate keep their buffers, so that they compute what they computed before."""
        twins = [twin for root in roots for twin in modules_of(root).values()]
        kept = [torch_internals.buffers_of(twin) for twin in twins if not (twin.training or self._is_linked)]
        if len(kept) == len(twins):
            return
        before = [(store, dict(store)) for store in kept if isinstance(store, dict)]
        with torch.set_grad_enabled(self._is_linked), self.guarded():
            for root in roots:
                if self._is_linked:  # A filter that was cached earlier has a graph that is spent.
                    root.train()
                root.eval()
        for store, buffers in before:
            store.clear()
            store.update(buffers)

    def _refuse_write(self, tensor: Tensor) -> None:
        is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
        if is_plain and tensor.numel() and tensor.untyped_storage().data_ptr() in self._shared:
            self._remedy = replace(self._plan, shares_weights=False)
            raise RuntimeError("The model writes to its weights.")

    def _refuse_original(self, thread: int, module: nn.Module, args: object) -> None:
        """Only modules that are no twins come here: those made on the spot, and those that were not found."""
        if threading.get_ident() != thread:
            return
        if any(module is original for original, _ in self._twins.modules):
            code = getattr(module.forward, "__code__", None)
            is_unsafe = bool(
                not code
                or "training" in names_in(code)
                or [*module.parameters(), *module.buffers(), *module.children()]
            )
        else:
            is_twin = any(module is twin for _, twin in self._twins.modules)
            is_unsafe = module.training and getattr(module, "track_running_stats", False) and not is_twin
        if is_unsafe:
            self._remedy = self._plan
            raise ValueError(
                f"The model calls a {type(module).__name__} by a path that gbias cannot follow, such as an "
                "attribute of a class or of a Python module, and running that could change it. Reach it "
                "through self, an argument or a variable."
            )

    @contextmanager
    def _explaining_failure(self, arguments: Arguments) -> Iterator[None]:
        """A failure whose cause is not in the inputs is the model's own, and passes unchanged."""
        try:
            yield
        except (TypeError, AttributeError) as error:
            if all(len(leaf.path) <= 2 for leaf in leaves(arguments)):
                raise
            raise TypeError(
                f"The model failed on inputs that are a dict or a list ({error}). If it takes one tensor, "
                "pass only that. The keys of a dict are passed as keywords only if they name the parameters of "
                "forward."
            ) from error
        except (RuntimeError, AssertionError) as error:
            for arrival in self.sites.arrivals[:1]:
                as_space(arrival.feature_type)._bind(tuple(arrival.tensor.shape), narrow=True)
            wanted = {weight.dtype for weight in weights_of(self.modules.values())}
            tensors = [leaf.tensor for leaf in leaves(arguments)]
            given = {each.dtype for each in [each for each in tensors if each.requires_grad] or tensors}
            if not wanted or not given or not given.isdisjoint(wanted) or self._remedy is not None:
                raise
            ours, theirs = min(map(str, wanted)), min(map(str, given))
            if all(dtype.is_floating_point for dtype in given):
                raise TypeError(
                    f"The model failed on inputs in {theirs}, and its weights are in {ours}. "
                    f"Pass inputs.to({ours})."
                ) from error
            # Integers may be indices, so go by what torch says.
            if re.search("dtype|scalar type|Input type", str(error)):
                raise TypeError(
                    f"The model failed on inputs in {theirs} ({error}). Unless they are indices, they must be "
                    f"real floating point, in the weights' {ours}."
                ) from error
            raise
