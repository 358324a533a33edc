"""The one case in which gbias hooks the user's own model: a block in which layers' outputs are replaced."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from torch import Tensor

from gbias.common import torch_internals
from gbias.models._sites import Layer, Output, Sites, Visit
from gbias.models._subject import Subject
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
def hooked(subject: Subject, visit: Visit) -> Iterator[None]:
    """A twin that is made meanwhile has the hooks too. Compiled code would skip them, so none runs."""
    sites = Sites({}, {layer: layer.module for layer in subject.layers}, subject.plugins)
    with closing(sites), torch_internals.eager_and_uncached():
        sites.start(visit)
        yield
