"""Users' spaces and tensors as gbias's, and features as the coefficients of a signal on their group."""

import math
import re
from collections.abc import Callable

import torch
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, check_not_empty, plain_name
from gbias.fourier import Coefficients, check_coefficients, from_columns, to_columns
from gbias.groups import GroupLike, as_group, find_group, find_irreps
from gbias.plugin import Foreign, first_answer, plugins_for
from gbias.spaces._base import Action, Space, read_signals
from gbias.spaces._grid import image
from gbias.spaces._irreps import from_irreps
from gbias.spaces._regular import by_planar_name, regular

SpaceLike = Space | GroupLike
"""What `as_space` takes."""


def as_space(value: SpaceLike) -> Space:
    """The space that a value stands for. Every `space` argument is read by this.

    Args:
        value: A space, a group for signals on it, an escnn `FieldType`, or e3nn `Irreps` under O(3). The name
            "p4m" stands for images, "D4" for signals on that group, and "2x0e + 1o" for irreps.

    Returns:
        The space, which `bind` fits to a shape.

    Examples:
        >>> import gbias
        >>> gbias.as_space("2x0e + 1o").shape
        (5,)
    """
    if isinstance(value, str) and plain_name(value).startswith(("p", "cm", "c1m", "c2m")):
        return image(value)
    if isinstance(value, str) and value.strip()[:1].isdigit():
        return from_irreps(value)
    space = value if isinstance(value, Space) else first_answer("as_space", value)
    if space is not None:
        return space
    group = find_group(value)
    if group is None:
        raise TypeError(
            'space must be a group, a space such as spaces.image("p4m") or spaces.from_irreps("1o"), '
            f"an escnn FieldType or e3nn Irreps. Received {value!r:.60} of type {type(value).__name__}."
        )
    is_planar_name = isinstance(value, str) and re.fullmatch(r"[cd]\d+", plain_name(value))
    return by_planar_name(group) if is_planar_name else regular(group)


def read_tensor(
    x: ArrayLike | Foreign, space: SpaceLike | None
) -> tuple[Tensor, Action, Callable[[Tensor], Tensor | Foreign]]:
    """The plain tensor, the action on it, and a function that wraps a result as x was wrapped."""
    plain, feature_type = first_answer("unwrap", x) or (as_tensor(x, "x"), None)
    if space is None and feature_type is None:
        raise TypeError('Say how the group acts on x: pass space=, such as a group or spaces.image("p4m").')
    check_not_empty(plain, "x")
    chosen, shape = as_space(feature_type if space is None else space), tuple(plain.shape)
    action = chosen._bind_plain(shape) if feature_type is None else chosen._bind(shape, narrow=space is None)
    if feature_type is None:
        return plain, action, lambda result: result
    return plain, action, lambda result: plugins_for([x])[0].wrap(result, feature_type)


def to_coefficients(features: ArrayLike, action: Action, group: GroupLike) -> Coefficients:
    """The signal on a group that transforms as some features do, and has their spectrum.

    Args:
        features: (..., *action.shape).
        action: How the group acts on them. An irrep may have as many copies as its dimension.
        group: That group, with a band that holds their irreps.

    Returns:
        Coefficients whose blocks have the copies as their middle columns.

    Examples:
        >>> from gbias import spaces
        >>> spaces.to_coefficients([0.0, 1.0, 0.0], spaces.from_irreps("1o"), "O(3)")["1o"].nonzero()
        tensor([[1, 1]])
    """
    x, group = read_signals(features, "features", action.shape, action.name), as_group(group)
    blocks, batch = action.split(x.reshape(-1, *action.shape)), x.shape[: -len(action.shape)]
    columns = [block.reshape(*batch, *block.shape[1:]) for block in blocks.values()]
    return from_columns(group, dict(zip(find_irreps(group, blocks), columns, strict=True)), not x.is_complex())


def from_coefficients(coefficients: Coefficients, action: Action) -> Tensor:
    """The inverse of `to_coefficients`.

    Args:
        coefficients: Those of a signal on the group. Energy that the features cannot hold is refused.
        action: How the group acts on the features.

    Returns:
        Features (..., *action.shape).

    Examples:
        >>> from gbias import spaces
        >>> vectors = spaces.from_irreps("1o")
        >>> coefficients = spaces.to_coefficients([0.0, 1.0, 0.0], vectors, "O(3)")
        >>> spaces.from_coefficients(coefficients, vectors).round() + 0
        tensor([0., 1., 0.], dtype=torch.float64)
    """
    check_coefficients(coefficients)
    first, labels = coefficients._stacks[0], [irrep.label for irrep in coefficients.group.irreps]
    batch, held = (
        first.shape[:-3],
        action.split(torch.zeros(1, *action.shape, dtype=torch.float64, device="cpu")),
    )
    copies = {position: held[label].shape[-1] for position, label in enumerate(labels) if label in held}
    columns = to_columns(coefficients, copies, action.name)
    like = (first.real if coefficients.is_real else first).new_zeros(math.prod(batch), *action.shape)
    blocks = {labels[position]: part.reshape(-1, *part.shape[-2:]) for position, part in columns.items()}
    return action.merge(blocks, like).reshape(*batch, *action.shape)
