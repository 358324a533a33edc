"""The second moment of a layer's channels over a data set and over the group: one matrix an irrep.

With B the block of ρ at a site, it is Σ BᴴB / d_ρ. It is kept as a factor F, with FᴴF that sum, because the
matrix itself would lose half the digits of the small values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Inexact, Int
from torch import Tensor

from gbias.common import full_precision
from gbias.spaces import Action, split
from gbias.spectra._singular_values import eigh

MOST_ENTRIES = 2**27
WIDEST_DENSE = 2048
"""Up to so many channels, one matrix over all of them is quicker than splitting each site."""

Factors = list[Inexact[Tensor, "irreps rows copies"]]


@dataclass(frozen=True, eq=False)
class Frame:
    """The irreps in the `width` channels of a site. Each array follows the stacks of the split, end to end.

    `steps` is 2 where a real irrep is two copies, as for quaternionic type. `partners` has each irrep's
    conjugate, or -1 if that lies beyond the band. `marks` tell apart two bases of the copies.
    """

    group: str
    width: int
    labels: list[str]
    order: Int[np.ndarray, " irreps"]
    dims: Int[np.ndarray, " irreps"]
    copies: Int[np.ndarray, " irreps"]
    steps: Int[np.ndarray, " irreps"]
    partners: Int[np.ndarray, " irreps"]
    is_real: Bool[np.ndarray, " irreps"]
    marks: Float[np.ndarray, " irreps"]

    @property
    def shares(self) -> Int[np.ndarray, " irreps"]:
        """How many irreps each stands for in a real tensor: the first of a conjugate pair for both."""
        own = np.arange(len(self.labels))
        return np.where(self.partners == own, 1, np.where((self.partners < 0) | (self.partners > own), 2, 0))

    def agrees(self, other: Frame) -> bool:
        is_alike = (self.width, self.labels) == (other.width, other.labels)
        return (
            is_alike
            and np.array_equal(self.copies, other.copies)
            and np.allclose(self.marks, other.marks, 0, 1e-5)
        )

    def __str__(self) -> str:
        shown = " + ".join(f"{self.copies[i]}x{self.labels[i]}" for i in self.order[:6])
        return f"{shown}{' + ...' if len(self.order) > 6 else ''} of {self.group}"


def frame_of(action: Action, width: int) -> Frame:
    if ("frame", width) not in action._cache:
        action._cache["frame", width] = _frame(action, width)
    return action._cache["frame", width]


def _frame(action: Action, width: int) -> Frame:
    """Read from the split of fixed noise, so that no space has to describe itself."""
    noise = np.random.RandomState(0)
    probe = torch.from_numpy(noise.standard_normal((2, width)))
    stacks = split(probe.view(2, -1, *action.shape), action, in_full=True)
    blocks = [stack.matrices / math.sqrt(action.group._mass) for stack in stacks]
    indices = np.concatenate([stack.irreps for stack in stacks])
    irreps = [action.group.irreps[index] for index in indices]
    copies = np.concatenate([np.full(block.shape[1], block.shape[3]) for block in blocks])
    if (entries := int(np.square(copies).sum())) > MOST_ENTRIES:
        raise ValueError(
            f"its {width:,} channels would need matrices of {entries:,} entries, and the limit is "
            f"{MOST_ENTRIES:,}. Name a narrower layer, or a space whose pixels or tokens are sites"
        )
    lengths = torch.cat([torch.linalg.matrix_norm(block) for block in blocks], dim=1).numpy()
    indicators, partners = np.array([irrep.indicator for irrep in irreps]), np.arange(len(irreps))
    partners[indicators == 0] = -1
    # A real tensor has blocks of one length in two conjugate irreps.
    by_length = np.flatnonzero(indicators == 0)[lengths[0, indicators == 0].argsort()]
    first, second = by_length[:-1], by_length[1:]
    is_pair = np.isclose(lengths[:, first], lengths[:, second], max(1e-9, action._round_off), 0).all(axis=0)
    partners[first[is_pair]], partners[second[is_pair]] = second[is_pair], first[is_pair]
    marks = [(b[0].real.numpy() * noise.standard_normal(b.shape[1:])).mean(axis=(1, 2)) for b in blocks]
    imaginary = torch.cat([(block - block.conj()).abs().amax(dim=(0, 2, 3)) for block in blocks]).numpy()
    return Frame(
        action.group.name,
        width,
        [irrep.label for irrep in irreps],
        indices.argsort(),
        np.array([irrep.dim for irrep in irreps]),
        copies,
        np.where(indicators < 0, 2, 1),
        partners,
        imaginary <= 1e-12 * lengths[0],
        np.concatenate(marks),
    )


@dataclass(frozen=True, eq=False)
class Moment:
    """A sum over sites. Sums add, and `factors` gives the result.

    Single-precision sites go into `gram`, over all channels, whose double precision holds all their digits.
    """

    action: Action
    parts: Factors
    gram: Float[Tensor, "width width"] | None = None

    @staticmethod
    def of(x: Float[Tensor, "rows width count"], action: Action) -> Moment:
        rows, width, count = x.shape
        is_quicker = width <= max(rows * count, frame_of(action, width).copies.max())
        if x.dtype != torch.float64 and width <= WIDEST_DENSE and is_quicker:
            gram = x.new_zeros(width, width, dtype=torch.float64)
            for part in x.split(max(1, 2**18 // (width * count))):  # Each stays in the cache.
                sites = part.movedim(1, 0).to(torch.float64, memory_format=torch.contiguous_format).flatten(1)
                gram.addmm_(sites, sites.T)
            return Moment(action, [], gram)
        return Moment(action, list(map(_compressed, _rows(x.mT.reshape(-1, width).double(), action))))

    def __add__(self, other: Moment) -> Moment:
        grams = [gram for gram in (self.gram, other.gram) if gram is not None]
        parts = joined(self.parts, other.parts) if self.parts and other.parts else self.parts or other.parts
        return replace(self, parts=parts, gram=sum(grams[1:], grams[0]) if grams else None)

    def factors(self) -> Factors:
        """Square ones."""
        parts = self.parts
        if self.gram is not None:
            basis = _rows(torch.eye(len(self.gram), dtype=torch.float64, device=self.gram.device), self.action)
            roots = [_root(a.mH @ b) for a, b in zip(basis, _rows(self.gram, self.action), strict=True)]
            parts = joined(parts, roots) if parts else roots
        return [torch.nn.functional.pad(part, (0, 0, 0, part.shape[2] - part.shape[1])) for part in parts]


def joined(first: Factors, second: Factors) -> Factors:
    """Those of the sum."""
    return [_compressed(torch.cat([a, b.to(a.device)], dim=1)) for a, b in zip(first, second, strict=True)]


def by_irrep(stacks: Sequence[Tensor]) -> Iterator[Tensor]:
    return (one for stack in stacks for one in stack)


def _rows(sites: Float[Tensor, "sites width"], action: Action) -> Factors:
    with full_precision(sites.device):
        stacks = split(sites.reshape(len(sites), -1, *action.shape), action, in_full=True)
    return [stack.matrices.transpose(0, 1).flatten(1, 2) / math.sqrt(action.group._mass) for stack in stacks]


def _compressed(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows, mode="r").R if rows.shape[1] > rows.shape[2] else rows


def _root(gram: Tensor) -> Tensor:
    """Scaled first, so that a faint copy keeps its digits beside a strong one."""
    scale = gram.diagonal(dim1=1, dim2=2).real.clamp_min(0).sqrt()
    safe = scale.where(scale > 0, 1).maximum(1e-7 * scale.amax(dim=1, keepdim=True))
    values, vectors = eigh(gram / (safe[:, :, None] * safe[:, None]))
    return values.clamp_min(0).sqrt()[:, :, None] * vectors.mH * (safe * (scale > 0))[:, None]
