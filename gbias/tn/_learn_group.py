"""The group itself, from patches before and after a transformation."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, as_array, whole_number
from gbias.groups import MAX_ENUMERATED_ORDER, FiniteGroup, check_entries
from gbias.spaces import Space, from_matrices
from gbias.tn._closure import close
from gbias.tn._layer import Layer
from gbias.tn._patches import Seed, check_finite, describe, read_real
from gbias.tn._procrustes import Estimate
from gbias.tn._templates import learn_templates


@dataclass(frozen=True)
class LearntGroup:
    """What `learn_group` returns."""

    group: FiniteGroup
    """The group. Its `generators` are the transformations that were seen."""
    space: Space
    """Its action on a patch, to pass to a `Layer`."""
    matrices: Float[Tensor, "order size size"] = field(repr=False)
    """Each element's matrix on a flattened patch."""
    residual: float
    """The largest misfit of a transformation's pairs, relative to their length."""


def learn_group(
    before: ArrayLike, after: ArrayLike | None = None, *, labels: ArrayLike | None = None, max_order: int = 256
) -> LearntGroup:
    """The finite group of orthogonal maps that takes each patch `before[i]` to `after[i]`.

    It fits an orthogonal map to each transformation, rounds it to a signed permutation if the pairs allow that,
    and closes the products into exact matrices. It needs as many pairs as a patch has entries, and more under
    noise. Rotations by interpolation are not orthogonal maps.

    Args:
        before: (pairs, *patch). Without `after`, (sequences, frames, *patch), where each frame is the last one
            transformed.
        after: The transformed patches, (pairs, *patch).
        labels: For each pair or sequence, which of several transformations it shows.
        max_order: The largest group to look for.

    Returns:
        The group, its space and matrices, and the misfit.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> x = torch.randn(20, 3, 3)
        >>> tn.learn_group(x, x.rot90(1, (1, 2))).group.order
        4
    """
    before, max_order = read_real(before, "before"), whole_number(max_order, "max_order")
    patch = tuple(before.shape[2 if after is None else 1 :])
    size = math.prod(patch)
    if max_order > MAX_ENUMERATED_ORDER:
        raise ValueError(
            f"max_order is {max_order:,}, and the limit is {MAX_ENUMERATED_ORDER:,}. Use a smaller one."
        )
    check_entries(max_order * size**2, "The group's matrices", "Use a smaller patch, or a smaller max_order.")
    frames = _read_frames(before, after)
    kinds = _read_labels(labels, len(frames))
    parts = [frames[kinds == kind] for kind in np.unique(kinds)]
    estimates = [Estimate(part[:, :-1].reshape(-1, size), part[:, 1:].reshape(-1, size)) for part in parts]
    group, matrices, generators = close(estimates, max_order)
    space = from_matrices(group, matrices)
    space.shape, space.name = patch, f"a learnt group of order {group.order} on {describe(patch)} patches"
    residual = max(estimate.residual(matrices[s]) for estimate, s in zip(estimates, generators, strict=True))
    return LearntGroup(group, space, torch.from_numpy(matrices), residual)


def learn_layer(
    sequences: ArrayLike,
    templates: int,
    *,
    labels: ArrayLike | None = None,
    max_order: int = 256,
    seed: Seed = None,
    **options: Any,
) -> Layer:
    """A layer whose group and templates both come from sequences of transformed patches.

    Args:
        sequences: (sequences, frames, channels, *patch). The group acts alike on each channel.
        templates: How many to take from the first frames.
        labels: As for `learn_group`.
        max_order: As for `learn_group`.
        seed: Fixes the choice of templates.
        **options: Further arguments of `Layer`.

    Returns:
        The layer, whose patch is that of the sequences.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> x = torch.randn(20, 1, 3, 3)
        >>> layer = tn.learn_layer(torch.stack([x, x.rot90(1, (2, 3))], dim=1), templates=5)
        >>> layer.patch, layer.nodes[0].group.order
        ((3, 3), 4)
    """
    frames = read_real(sequences, "sequences")
    if frames.ndim < 4:
        raise ValueError(
            f"Wrong shape for sequences: expected (sequences, frames, channels, *patch), received "
            f"{tuple(frames.shape)}. Add one channel with sequences[:, :, None]."
        )
    channels, kinds = frames.shape[2], _read_labels(labels, len(frames))
    by_channel = frames.transpose(1, 2).flatten(0, 1)
    space = learn_group(by_channel, labels=kinds.repeat(channels), max_order=max_order).space
    like = {"dtype": frames.dtype, "device": frames.device} if frames is sequences else {}
    layer = Layer(
        space, None, whole_number(templates, "templates"), in_channels=channels, seed=0, **like | options
    )
    learn_templates(layer, frames[:, 0], centre=False, seed=seed)
    return layer


def _read_frames(before: Tensor, after: ArrayLike | None) -> Float[np.ndarray, "sequences frames *patch"]:
    frames = before.detach().cpu().double()
    if after is not None:
        later = read_real(after, "after").detach().cpu().double()
        if later.shape != frames.shape or frames.ndim < 2:
            raise ValueError(
                f"before and after must both be (pairs, *patch), received {tuple(frames.shape)} and "
                f"{tuple(later.shape)}."
            )
        frames = torch.stack([frames, later], dim=1)
    if frames.ndim < 3 or frames.shape[1] < 2 or not frames.numel():
        raise ValueError(
            f"Expected (sequences, frames, *patch) with two frames or more, received {tuple(frames.shape)}. "
            "Pass pairs as two arrays, before and after."
        )
    check_finite(frames, "the patches")
    return frames.numpy()


def _read_labels(labels: ArrayLike | None, count: int) -> np.ndarray:
    kinds = np.zeros(count) if labels is None else as_array(labels, "labels")
    if kinds.shape != (count,):
        raise ValueError(f"labels must have one number for each of {count} examples, received {kinds.shape}.")
    if not np.isfinite(kinds).all():
        raise ValueError("There are NaN or infinite values in labels. Leave those examples out.")
    return kinds
