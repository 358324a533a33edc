"""The objects of Propositions 5.1 and 5.2, and the condition of Theorem 5.3."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, as_tensor
from gbias.fourier import as_signal
from gbias.groups import GroupLike, as_finite_group, check_entries
from gbias.linear._gcnn import GCNN
from gbias.linear._network import read_count

_MOST_AXES = 27  # More would pass the limit on entries on any group but the trivial one.


def data_tensor(x: ArrayLike, group: GroupLike, depth: int) -> Float[Tensor, "... order"]:
    """M(x), whose contraction with w_1, ..., w_L is the G-CNN's output.

    Args:
        x: Signals (..., order).
        group: A finite group.
        depth: L, the number of layers.

    Returns:
        A tensor with one last axis for each layer, whose entry (i_1, ..., i_L) is x(i_L ⋯ i_1). On an abelian
        group it has the form (8).

    Examples:
        >>> from gbias import groups, linear
        >>> linear.data_tensor([1, 2, 3], groups.cyclic(3), depth=2)
        tensor([[1, 2, 3],
                [2, 3, 1],
                [3, 1, 2]])
    """
    group, depth, signal = (
        as_finite_group(group, "The data tensor"),
        read_count(depth, "depth", _MOST_AXES),
        as_tensor(x, "x"),
    )
    signal = signal.reshape(as_signal(signal, group).shape)
    entries = max(signal.numel(), group.order) * group.order ** (depth - 1)
    check_entries(entries, "The data tensor", "Use a smaller group, depth or batch.")
    products = elements = np.arange(group.order)
    for _ in range(depth - 1):
        products = group._multiply(elements, products[..., None])
    return signal[..., torch.from_numpy(products).to(signal.device)]


def initial_gap(model: GCNN) -> float:
    """The margin by which a network meets the condition of Theorem 5.3, which needs it to be positive.

    Args:
        model: A G-CNN on an abelian group, with its present weights.

    Returns:
        The largest λ with |F w_l|² − |F w_L|² ≥ λ at every frequency and l < L, for the unitary transform F of
        (6).

    Examples:
        >>> from torch import nn
        >>> from gbias import linear
        >>> model = linear.GCNN("C4", depth=2)
        >>> _ = nn.init.zeros_(model.weights[-1])
        >>> linear.initial_gap(model) > 0
        True
    """
    if not isinstance(model, GCNN):
        raise ValueError(f"Theorem 5.3 is about a GCNN of gbias.linear, received {type(model).__name__}.")
    if reason := model._outside_theorem_5_3():
        raise ValueError(reason)
    powers = model._powers([weight.detach() for weight in model.weights])
    return (powers[:-1] - powers[-1]).min().item()
