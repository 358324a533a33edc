"""Real coordinates of a tensor's blocks in any space, as `RealFourier` gives them on the group itself.

An action's `split` is complex, in bases of its own choice. The blocks of some random real tensors show which
irreps are conjugate, and in which bases the others are real, or are made of quaternions.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import Constant
from gbias.fourier import RealTransform, Section
from gbias.groups import check_entries
from gbias.spaces import Action, Stack, exact, map_blocks, split

Samples = Inexact[Tensor, "samples irreps dim copies"]


@dataclass(frozen=True)
class _Part:
    """Where a section stands in the split, and the unitary U and V for which U† B V are its blocks."""

    stack: int
    members: Constant
    left: Constant | None
    right: Constant


class RealSplit(RealTransform):
    def __init__(self, action: Action) -> None:
        self._action, self.gain = action, action._gain
        noise = np.random.RandomState(0)
        first = self._split_noise(noise, 2)
        indicators = np.array([irrep.indicator for irrep in action.group.irreps])
        conjugates = _conjugates(action, first, indicators)
        sections, irreps, self._parts = [], [], []
        samples = self._split_noise(noise, max(map(_samples_needed, first)))
        for number, stack in enumerate(samples):
            for indicator in np.unique(indicators[stack.irreps]).tolist():
                is_member = (indicators[stack.irreps] == indicator) & (stack.irreps <= conjugates[stack.irreps])
                if not len(members := np.flatnonzero(is_member)):
                    continue
                blocks = stack.matrices[:, torch.from_numpy(members)]
                self._parts.append(_Part(number, Constant(members), *_bases(blocks, indicator)))
                sections.append(Section(blocks.shape[2], indicator, len(members), tuple(blocks.shape[2:])))
                irreps.append(np.stack([stack.irreps[members], conjugates[stack.irreps[members]]], axis=1))
        super().__init__(sections, action.group._mass)
        self.irreps = np.concatenate(irreps)
        self.maps = self.reshaped([(section.shape[1],) * 2 for section in sections])

    def coordinates(self, signal: Float[Tensor, "... shape"]) -> Float[Tensor, "... size"]:
        stacks = split(exact(signal).reshape(-1, *self._action.shape), self._action, in_full=True)
        blocks = []
        for part in self._parts:
            matrices = stacks[part.stack].matrices
            matrices = _times(matrices.index_select(1, part.members.like(matrices)), part.right.like(matrices))
            blocks.append(matrices if part.left is None else _times(part.left.like(matrices).mH, matrices))
        batch = signal.shape[: -len(self._action.shape)]
        return self.from_blocks(blocks).reshape(*batch, self.size).to(signal.dtype)

    def signal(self, coordinates: Float[Tensor, "... size"]) -> Float[Tensor, "... shape"]:
        flat = exact(coordinates).reshape(-1, 1, 1, self.size)

        def fill(stacks: list[Stack]) -> list[Tensor]:
            """The real part is taken afterwards, so of two conjugates one is doubled."""
            filled = [torch.zeros_like(stack.matrices) for stack in stacks]
            for part, section, blocks in zip(self._parts, self.sections, self.blocks(flat), strict=True):
                blocks = _times(blocks if section.indicator else 2 * blocks, part.right.like(blocks).mH)
                blocks = blocks if part.left is None else _times(part.left.like(blocks), blocks)
                empty = filled[part.stack]
                blocks = blocks.to(empty.dtype) if empty.is_complex() else blocks.real
                filled[part.stack] = empty.index_copy(1, part.members.like(empty), blocks)
            return filled

        zero = flat.new_zeros(len(flat), *self._action.shape).requires_grad_(flat.requires_grad)
        signal = map_blocks(zero, self._action, fill, in_full=True)
        return signal.reshape(*coordinates.shape[:-1], *self._action.shape).to(coordinates.dtype)

    def _split_noise(self, noise: np.random.RandomState, count: int) -> list[Stack]:
        check_entries(
            count * math.prod(self._action.shape),
            f"The bases of the copies in {self._action.name}",
            "Use a smaller space or a larger group, and an axis of channels for further copies.",
        )
        x = torch.from_numpy(noise.standard_normal((count, *self._action.shape)))
        return split(x, self._action, in_full=True)


def _conjugates(action: Action, stacks: list[Stack], indicators: np.ndarray) -> Int[np.ndarray, " irreps"]:
    """A real tensor has blocks of one length in two conjugate irreps, and a random one in no others."""
    irreps = np.concatenate([stack.irreps for stack in stacks])
    lengths = torch.cat([torch.linalg.matrix_norm(stack.matrices) for stack in stacks], dim=1).numpy()
    irreps, lengths = irreps[indicators[irreps] == 0], lengths[:, indicators[irreps] == 0]
    order = lengths[0].argsort()
    first, second = order[::2], order[1::2]
    if len(first) != len(second) or not np.allclose(lengths[:, first], lengths[:, second], 1e-4, 0):
        raise ValueError(
            f"{action.name} has no real signals, since the band lacks the complex conjugate of an irrep. "
            "Add that irrep to limited_to."
        )
    conjugates = np.arange(len(indicators))
    conjugates[irreps[first]], conjugates[irreps[second]] = irreps[second], irreps[first]
    return conjugates


def _samples_needed(stack: Stack) -> int:
    dim, copies = stack.matrices.shape[-2:]
    return max(2 + math.ceil(copies / dim), 2 * dim if _is_complex(stack.matrices) else 0)


def _is_complex(blocks: Tensor) -> bool:
    return blocks.is_complex() and bool(blocks.imag.abs().max() > 1e-11 * blocks.abs().max())


def _bases(samples: Samples, indicator: int) -> tuple[Constant | None, Constant]:
    """U, if the rows need another basis, and V.

    Up to one phase, a real tensor's leading right singular vector is real, and so are its images under the
    other samples, which span the rows. For quaternions it is a plane. V then comes from the samples' rows, so
    it does not depend on the basis that LAPACK chose for the copies, and saved weights open anywhere.
    """
    dim, copies = samples.shape[-2:]
    left = None
    if indicator and _is_complex(samples):
        cell = 1 if indicator == 1 else 2
        anchor = torch.linalg.svd(samples[0], full_matrices=False).Vh[:, :cell].mH
        anchor = anchor @ _unitary_factor(anchor.mH @ samples[1, :, :cell].mH)
        left = _unitary_factor(torch.cat(list(samples[-dim // cell :] @ anchor), dim=-1))
        samples = left.mH @ samples
    elif indicator:
        samples = samples.real
    right = _unitary_factor(samples.transpose(0, 1).flatten(1, 2)[:, :copies]).mH
    return None if left is None else Constant(left.numpy()), Constant(right.resolve_conj().numpy())


def _unitary_factor(matrices: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrices)
    return left @ right


def _times(a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.promote_types(a.dtype, b.dtype)
    return a.to(dtype) @ b.to(dtype)
