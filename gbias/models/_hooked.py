"""The one case in which gbias hooks the user's own model: a block in which layers' outputs are replaced."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

from torch import Tensor

from gbias.common import torch_internals
from gbias.models._runner import Runner
from gbias.models._sites import Layer, Output, Sites, Visit
from gbias.models._trees import Leaf, Path

Replace = Callable[[Layer, Leaf], Callable[[Tensor], Tensor] | None]
"""What is done to one tensor of a layer's output, if anything."""


def replacing(replace: Replace) -> Visit:
    def visit(layer: Layer, output: Output) -> dict[Path, Tensor]:
        changes = ((leaf.path, leaf.tensor, replace(layer, leaf)) for leaf in output.leaves)
        # The caller of a layer that works in place may go on with the tensor that it passed in.
        return {
            path: y.copy_(change(y.clone())) if output.aliases.get(path) else change(y)
            for path, y, change in changes
            if change is not None
        }

    return visit


@contextmanager
def hooked(runner: Runner, visit: Visit) -> Iterator[None]:
    """gbias's own copies have the hooks too. Compiled code would skip them, so none runs."""
    sites = _Unsaveable({}, {layer: layer.module for layer in runner.layers}, runner.plugins)
    with closing(sites), ExitStack() as stack:
        for set_to, before, wanted in torch_internals.switches_to_eager():
            stack.callback(set_to, before)
            set_to(wanted)
        for module in runner.modules.values():
            if callable(getattr(type(module), "export", None)):  # escnn's builds new modules, with no hooks.
                stack.callback(vars(module).pop, "export", None)
                vars(module)["export"] = _refuse_copy
        sites.start(visit)
        yield


def _refuse_copy(*arguments: object) -> NoReturn:
    raise TypeError(
        "A model cannot be copied, saved or exported inside cut.applied, since a cut is not in its weights. Do "
        "that outside the block, or get a smaller model from gbias.shrink."
    )


class _Unsaveable(Sites):
    __reduce_ex__ = _refuse_copy
