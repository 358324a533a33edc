"""The space of a model's input, read from the first equivariant module that it reaches."""

import itertools
from collections.abc import Callable
from functools import cache

from torch import Tensor

from gbias.models._depth import DepthCounter
from gbias.models._runner import Runner
from gbias.models._samples import EDGE_VECTORS, POSITIONS, Samples
from gbias.models._sites import Arrival
from gbias.models._trees import Leaf
from gbias.spaces import Action, GridMover, Space, as_space, from_irreps


def cannot_read(cause: str) -> ValueError:
    return ValueError(
        f"The space cannot be read from the model: {cause}. Say how the group acts on the input with space=, "
        'such as spaces.image("p4m"), spaces.from_irreps("1o") or a group. With layers= or watch=, '
        "wrt=False leaves the input out."
    )


def known_action(x: Leaf | None, samples: Samples, runner: Runner) -> Action | None:
    """The action on the input, unless a forward pass must find it."""
    if x is None:
        return None
    shape, space = tuple(x.tensor.shape), runner.options.space
    if space is not None:
        return space._bind(shape) if x.feature_type is not None else space._bind_plain(shape)
    if x.feature_type is not None:
        return as_space(x.feature_type)._bind(shape, narrow=True)
    if samples.nodes is not None and x.name in (*POSITIONS, *EDGE_VECTORS) and shape[-1] == 3:
        return runner.space_of(_positions())._bind(shape)
    if not runner.has_types:
        raise cannot_read("it has no escnn or e3nn module")
    return None


@cache
def _positions() -> Space:
    return from_irreps("1o")


def read_space(
    x: Tensor,
    arrivals: list[Arrival],
    counter: DepthCounter,
    runner: Runner,
    arrivals_for: Callable[[Tensor], list[Arrival]],
) -> tuple[Action, Callable[[Tensor], Tensor], list[str]]:
    """The action on the input x, what lays out a (rows, outputs, ...) gradient for it, and any assumption.

    `arrivals_for` runs the model on another input.
    """
    arrival = next((a for a in arrivals if counter.longest(x, a.tensor) is not None), None)
    if arrival is None:
        raise cannot_read("the input reaches no module that declares its type")
    if counter.longest(x, arrival.tensor):
        raise cannot_read(f"the input passes a weighted layer before it reaches {arrival.module}")
    seen = arrival.tensor
    order = _order_of_axes(x, seen)
    is_rearranged = order is not None and seen.shape[:1] == x.shape[:1]
    shape = tuple(seen.shape if is_rearranged else x.shape)
    axes = [axis + 1 for axis in (order if order and is_rearranged else range(x.ndim))][1:]
    space = runner.space_of(arrival.feature_type)
    try:
        action = space._bind(shape, narrow=True)
    except ValueError as error:
        raise cannot_read(f"the type of {arrival.module} does not fit the input ({error})") from error
    notes = []
    if not is_rearranged and order != tuple(range(x.ndim)):
        # A grid is told by its axes, and may well be masked or padded. Other layouts must show that they fit.
        if not isinstance(action._mover, GridMover) and not _commutes(
            action, x.detach(), arrival, arrivals_for
        ):
            raise cannot_read(f"the input is changed before it reaches {arrival.module}, and not equivariantly")
        notes.append(
            f"The input is changed before it reaches {arrival.module}, whose type is taken for the input's."
        )

    def arrange(gradient: Tensor) -> Tensor:
        return gradient.permute(0, 1, *axes).reshape(*gradient.shape[:2], *shape[1:])

    return action, arrange, notes


def _commutes(
    action: Action, x: Tensor, arrival: Arrival, arrivals_for: Callable[[Tensor], list[Arrival]]
) -> bool:
    """Whether what reaches the module moves with the input."""
    mover, seen = action._mover, arrival.tensor.detach()
    for element in mover.trials(2):
        again = (
            each.tensor
            for each in arrivals_for(mover(element, x).requires_grad_())
            if each.module == arrival.module
        )
        expected = mover(element, seen)
        if not any(y.shape == seen.shape and (y - expected).norm() <= 0.02 * seen.norm() for y in again):
            return False
    return True


def _order_of_axes(x: Tensor, seen: Tensor) -> tuple[int, ...] | None:
    """The permutation of x's axes that has the entries of `seen`, as when a model moves its channels."""
    if seen.numel() != x.numel():
        return None
    orders = itertools.permutations(range(1, x.ndim)) if x.ndim <= 5 else [tuple(range(1, x.ndim))]
    entries = seen.detach().flatten().to(x)
    return next(((0, *each) for each in orders if x.detach().permute(0, *each).flatten().equal(entries)), None)
