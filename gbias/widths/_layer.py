"""One layer's survey: its values, and the copies in their order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.common import Device
from gbias.spaces import Space
from gbias.spectra import Factors, Frame, by_irrep, joined

KINDS = ("balanced", "activations", "gradients")
_ROWS_A_COPY = 4  # With fewer, noise's smallest value comes out below half its size.

Values = dict[str, Float[Tensor, " copies"]]


@dataclass(frozen=True)
class Origin:
    """The tensor at `path` in what `module` returns. `separator` and `terms` are a plugin's notation.

    `space` is what it was read in, which a file does not hold. With `is_declared` the module gave that.
    """

    module: str
    path: list[str]
    is_declared: bool
    separator: str
    terms: Mapping[str, str]
    space: Space | None = None


@dataclass(frozen=True, eq=False, repr=False)
class LayerSurvey:
    """One entry of `Survey.layers`, from so many `sites`. Values are float64 tensors, by label and descending.

    Each occurs d_ρ times and is listed once. Those up to `floor` times the layer's largest count as zero.
    """

    sites: int
    floor: float
    _samples: int
    _frame: Frame
    _origin: Origin
    _carried: Factors  # of sums, not yet of means
    _heard: Factors

    @cached_property
    def activations(self) -> Values:
        """√eig(A): what the layer carries."""
        return self._by_label(list(map(torch.linalg.svdvals, self._factors[0])))

    @cached_property
    def gradients(self) -> Values:
        """√eig(B): what the rest of the model listens to."""
        return self._by_label(list(map(torch.linalg.svdvals, self._factors[1])))

    @cached_property
    def balanced(self) -> Values:
        """√eig(AB): what does both. They have the output's units, however the copies are mixed."""
        pairs = list(zip(*self._factors, strict=True))
        # Where much cancels in the product, the round-off is that of its largest term.
        term = max(float((a.norm(dim=1) * b.norm(dim=1)).max()) for a, b in pairs)
        return self._by_label([torch.linalg.svdvals(a @ b.mH) for a, b in pairs], term)

    @cached_property
    def dims(self) -> dict[str, int]:
        """d_ρ, by label."""
        return {self._frame.labels[i]: int(self._frame.dims[i]) for i in self._frame.order}

    @property
    def channels(self) -> int:
        """Σ d_ρ m_ρ, the numbers at one site. Of a band-limited space, those within the band."""
        return int((self._frame.dims * self._frame.copies) @ self._frame.shares)

    @cached_property
    def effective_rank(self) -> float:
        """(Σ d_ρ σ)² / Σ d_ρ σ² of the balanced values, which is r if r channels matter alike."""
        frame, values = self._frame, self._flat(self.balanced)
        weights = np.repeat(frame.dims * frame.shares, frame.copies)
        if not values.any():
            return 0.0
        values = values / values.max()
        return float((weights @ values) ** 2 / (weights @ values**2))

    def __repr__(self) -> str:
        return f"LayerSurvey({self._frame}, {self.sites:,} sites, effective rank {self.effective_rank:.3g})"

    @property
    def _coherence(self) -> float:
        """n sites that err alike have n times the squared error of independent ones, and none have more."""
        return max(self.sites / self._samples, 1)

    @cached_property
    def _factors(self) -> tuple[Factors, Factors]:
        """F with FᴴF = A, and the same for B."""
        carried = [part / math.sqrt(max(self.sites, 1)) for part in self._carried]
        return carried, [part / math.sqrt(self._samples) for part in self._heard]

    @cached_property
    def _pairs(self) -> list[tuple[Tensor, Tensor]]:
        """The same for each irrep, real where its blocks are."""
        pairs = zip(*map(by_irrep, self._factors), self._frame.is_real, strict=True)
        return [(_real(a), _real(b)) if is_real else (a, b) for a, b, is_real in pairs]

    def _by_label(self, stacks: list[Tensor], scale: float = 0) -> Values:
        least = self.floor * max(scale, *(float(stack.max()) for stack in stacks))
        values = list(by_irrep([torch.threshold(stack, least, 0) for stack in stacks]))
        return {self._frame.labels[i]: values[i] for i in self._frame.order}

    def _flat(self, values: Values) -> Float[np.ndarray, " copies"]:
        """In the frame's order."""
        return torch.cat([values[label] for label in self._frame.labels]).cpu().numpy()

    def _ranked(self, by: str) -> tuple[Float[np.ndarray, " copies"], Float[np.ndarray, " copies"]]:
        """Each copy's value, and what dropping it adds to the squared error of each of its channels."""
        values = self._flat(getattr(self, by))
        if by == "balanced":
            return values, self._coherence * values**2
        pairs = zip(*self._factors, strict=True)
        heard = [torch.linalg.vector_norm(b @ torch.linalg.svd(a).Vh.mH, dim=1).flatten() for a, b in pairs]
        return values, self._coherence * (values * torch.cat(heard).cpu().numpy()) ** 2

    def _maps(
        self, irrep: int, kept: int, by: str
    ) -> tuple[Inexact[Tensor, "copies kept"], Inexact[Tensor, "kept copies"]]:
        """With F_A F_Bᴴ = U S Vᴴ, balanced truncation projects by F_Bᴴ V S⁻¹ Uᴴ F_A, over the leading S."""
        a, b = self._pairs[irrep]
        eye = torch.eye(a.shape[1], dtype=a.dtype, device=a.device)
        if kept in (0, len(eye)):
            return eye[:, :kept], eye[:kept]
        rank = (
            min(kept, int(self.balanced[self._frame.labels[irrep]].count_nonzero())) if by == "balanced" else 0
        )
        u, _, vh = torch.linalg.svd(a @ b.mH, full_matrices=False)
        up, down = u[:, :rank].mH @ a, b.mH @ vh[:rank].mH
        up = up / torch.linalg.vector_norm(up, dim=1, keepdim=True)
        down = torch.linalg.solve(up @ down, down, left=False)
        if rank == kept:
            return down, up
        # The rest are principal components of what is left. Any other choice could leak that into the output.
        left, unheard = eye - down @ up, torch.linalg.svd(down).U[:, rank:] if rank else eye
        further = torch.linalg.svd(a @ left @ unheard).Vh[: kept - rank] @ unheard.mH
        return torch.cat([down, left @ further.mH], dim=1), torch.cat([up, further])

    def _merged(self, other: LayerSurvey) -> LayerSurvey:
        return replace(
            self if self._origin.space else other,
            sites=self.sites + other.sites,
            floor=max(self.floor, other.floor),
            _carried=joined(self._carried, other._carried),
            _heard=joined(self._heard, other._heard),
        )

    def _placed(self, device: Device | None, space: Space | None) -> LayerSurvey:
        carried, heard = ([part.to(device) for part in parts] for parts in (self._carried, self._heard))
        return replace(self, _origin=replace(self._origin, space=space), _carried=carried, _heard=heard)

    def _shortage(self, rows_a_copy: int = _ROWS_A_COPY) -> int:
        """The sites that would give each copy so many rows, or 0 if there were enough."""
        wanted = math.ceil((rows_a_copy * self._frame.copies / self._frame.dims).max())
        return wanted if self.sites < wanted else 0


def _real(factor: Tensor) -> Tensor:
    """For a real FᴴF."""
    return torch.cat([factor.real, factor.imag]) if factor.is_complex() else factor
