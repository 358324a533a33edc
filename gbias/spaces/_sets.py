"""Items under all their permutations, which are never listed. They hold two irreps: the mean, and the rest."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from gbias.common import as_tensor
from gbias.groups import Compact, Irrep
from gbias.spaces._base import Action, Space, read_shape, wrong_shape
from gbias.spaces._blocks import Blocks
from gbias.spaces._movers import Element, Mover

_MOST_COUNTED = 170  # 171! is beyond float64.


class Permutations(Compact):
    _mass = 1  # n! would overflow single precision, so it enters last, as the action's gain.

    def __init__(self, items: int) -> None:
        super().__init__(
            f"S{items}", [Irrep(f"[{items}]", 1, 1), Irrep(f"[{items - 1},1]", items - 1, 1)][:items]
        )
        if items <= _MOST_COUNTED:
            self.order = math.factorial(items) if items < 19 else float(math.factorial(items))


class Sets(Space):
    name = "sets"

    def bind(self, shape: Sequence[int]) -> Action:
        shape = read_shape(shape)
        if len(shape) < 2 or not shape[-1]:
            raise wrong_shape(self, ("items",), shape)
        return _action(shape[-1])

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        doubt = (
            f"The shape {shape} may not be sets of {shape[-1]} items. Are they coordinates? Then pass "
            'spaces.rearranged(spaces.sets(), "b n c -> b c n"), and otherwise space.bind(x.shape).'
        )
        return doubt if len(shape) > 2 and shape[-1] <= 3 < shape[-2] else None


class OnSets(Action):
    def __init__(self, items: int) -> None:
        self.group, self.shape, self.name = (
            Permutations(items),
            (items,),
            f"S{items} on sets of {items:,} items",
        )
        if items <= _MOST_COUNTED:
            self._gain = math.sqrt(self.group.order)
        else:
            self.name += ", with |G| taken as 1"

    def _split(self, x: Tensor) -> list[Blocks]:
        """In Young's orthogonal basis, whose row k sets the last k items against the one before them."""
        items, mean = self.shape[0], x.mean(dim=-1, keepdim=True)
        blocks = [Blocks(mean.mT[:, None], np.array([0]), math.sqrt(items))]
        if items > 1:
            centred, k = (x - mean).flip(-1), torch.arange(1, items, dtype=x.real.dtype, device=x.device)
            rows = (centred.cumsum(dim=-1)[..., :-1] - k * centred[..., 1:]) / (k * (k + 1)).sqrt()
            blocks.append(Blocks(rows.mT[:, None], np.array([1]), 1 / math.sqrt(items - 1)))
        return blocks

    def _act(self, element: Element, x: Tensor) -> Tensor:
        return x[..., torch.as_tensor(element).argsort().to(x.device)]

    @cached_property
    def _mover(self) -> Mover:
        return SetMover(self)


_action = lru_cache(maxsize=32)(OnSets)


class SetMover(Mover):
    """An element lists where each item goes."""

    def __init__(self, action: Action) -> None:
        self.action, self.lie, self.order = action, None, action.group.order
        self.items = sum(irrep.dim for irrep in action.group.irreps)

    def read(self, element: Element) -> Element:
        images = as_tensor(element, "element").cpu()
        if images.shape != (self.items,) or images.sort().values.tolist() != list(range(self.items)):
            raise ValueError(
                f"An element of S{self.items} lists where each item goes: 0 to {self.items - 1}, each once."
            )
        return images.long()

    def draw(self, count: int, generator: torch.Generator | None) -> list[Element]:
        return [torch.randperm(self.items, generator=generator, device="cpu") for _ in range(count)]

    def _everyone(self) -> list[Element]:
        return [torch.tensor(images, device="cpu") for images in itertools.permutations(range(self.items))]

    def _spanning(self) -> list[Element]:
        """A swap and a cycle."""
        still = torch.arange(self.items, device="cpu")
        return [torch.cat([still[:2].flip(0), still[2:]]), still.roll(1)]


def sets() -> Space:
    """Sets of n items, under all n! permutations. For `act`, an element lists where each item goes.

    There are two irreps. "[n]" is the mean over the items, and "[n-1,1]" is the rest. Singular values and norms
    have the factor √(n!). Beyond 170 items n! overflows float64, so the order is inf and |G| is 1 in the
    formulas. Ranks, energies and relative norms do not depend on this.

    Returns:
        The space of (batch, ..., items).

    Examples:
        >>> from gbias import spaces
        >>> spaces.sets().bind((8, 3, 10_000)).group.irreps
        (Irrep(label='[10000]', dim=1, indicator=1), Irrep(label='[9999,1]', dim=9999, indicator=1))
    """
    return Sets()
