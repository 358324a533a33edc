"""One layer's survey: its values, and the copies in their order."""

# The public class lists its attributes, and its subclass computes them on first use.
# mypy: disable-error-code="override"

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
from gbias.widths._source import Source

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
    channel_axis: int | None = None  # where there is no group


class LayerSurvey:
    """One entry of `Survey.layers`.

    At each site the layer has a vector h of channels, and the gradient y of the output with respect to h. A is
    the mean of h hᵀ over samples and sites. B is the mean of y yᵀ over samples, summed over sites and outputs.
    Both are averaged over the group without its translations.

    `activations`, `gradients` and `balanced` map each irrep's label to a float64 tensor with one value a copy,
    descending. Each value occurs d_ρ times and is listed once.
    """

    sites: int
    """The number of pixels, nodes or other sites that were seen."""
    floor: float
    """Values up to this share of the layer's largest count as zero."""
    activations: Values
    """√eig(A), the singular values of the layer's outputs."""
    gradients: Values
    """√eig(B), the singular values of the gradients at the layer."""
    balanced: Values
    """√eig(AB), the balanced singular values of the activation and gradient moments.

    They have the output's units. Mixing or rescaling the copies does not change them, so they compare across
    layers.
    """
    dims: dict[str, int]
    """Each irrep's dimension d_ρ, by label."""
    channels: int
    """The layer's width at one site, Σ d_ρ m_ρ for m_ρ copies. In a band, only the irreps within it count."""
    effective_rank: float
    """(Σ d_ρ σ)² / Σ d_ρ σ² of the balanced values, which is r if r channels matter alike."""


@dataclass(frozen=True, eq=False, repr=False)
class LayerMoments(LayerSurvey):
    """What gbias itself knows of a surveyed layer. The factors are of sums, not yet of means."""

    sites: int
    floor: float
    samples: int
    frame: Frame
    origin: Origin
    activation_sums: Factors
    gradient_sums: Factors
    source: Source

    @cached_property
    def activations(self) -> Values:
        return self._by_label(list(map(torch.linalg.svdvals, self.factors[0])))

    @cached_property
    def gradients(self) -> Values:
        return self._by_label(list(map(torch.linalg.svdvals, self.factors[1])))

    @cached_property
    def balanced(self) -> Values:
        pairs = list(zip(*self.factors, strict=True))
        # Where much cancels in the product, the round-off is that of its largest term.
        term = max(float((a.norm(dim=1) * b.norm(dim=1)).max()) for a, b in pairs)
        return self._by_label([torch.linalg.svdvals(a @ b.mH) for a, b in pairs], term)

    @cached_property
    def dims(self) -> dict[str, int]:
        return {self.frame.labels[i]: int(self.frame.dims[i]) for i in self.frame.order}

    @cached_property
    def channels(self) -> int:
        return int((self.frame.dims * self.frame.copies) @ self.frame.shares)

    @cached_property
    def effective_rank(self) -> float:
        frame, values = self.frame, self.flat(self.balanced)
        weights = np.repeat(frame.dims * frame.shares, frame.copies)
        if not values.any():
            return 0.0
        values = values / values.max()
        return float((weights @ values) ** 2 / (weights @ values**2))

    def __repr__(self) -> str:
        return f"LayerSurvey({self.frame}, {self.sites:,} sites, effective rank {self.effective_rank:.3g})"

    @property
    def coherence(self) -> float:
        """n sites that err alike have n times the squared error of independent ones, and none have more."""
        return max(self.sites / self.samples, 1)

    @cached_property
    def factors(self) -> tuple[Factors, Factors]:
        """F with FᴴF = A, and the same for B."""
        activations = [part / math.sqrt(max(self.sites, 1)) for part in self.activation_sums]
        return activations, [part / math.sqrt(self.samples) for part in self.gradient_sums]

    @cached_property
    def _pairs(self) -> list[tuple[Tensor, Tensor]]:
        """The same for each irrep, real where its blocks are."""
        pairs = zip(*map(by_irrep, self.factors), self.frame.is_real, strict=True)
        return [(_real(a), _real(b)) if is_real else (a, b) for a, b, is_real in pairs]

    def _by_label(self, stacks: list[Tensor], scale: float = 0) -> Values:
        least = self.floor * max(scale, *(float(stack.max()) for stack in stacks))
        values = list(by_irrep([torch.threshold(stack, least, 0) for stack in stacks]))
        return {self.frame.labels[i]: values[i] for i in self.frame.order}

    def flat(self, values: Values) -> Float[np.ndarray, " copies"]:
        """In the frame's order."""
        return torch.cat([values[label] for label in self.frame.labels]).cpu().numpy()

    def ranked(self, by: str) -> tuple[Float[np.ndarray, " copies"], Float[np.ndarray, " copies"]]:
        """Each copy's value, and what dropping it adds to the squared error of each of its channels."""
        values = self.flat(getattr(self, by))
        if by == "balanced":
            return values, self.coherence * values**2
        pairs = zip(*self.factors, strict=True)
        gradients = [torch.linalg.vector_norm(b @ torch.linalg.svd(a).Vh.mH, dim=1).flatten() for a, b in pairs]
        return values, self.coherence * (values * torch.cat(gradients).cpu().numpy()) ** 2

    def maps(
        self, irrep: int, kept: int, by: str
    ) -> tuple[Inexact[Tensor, "copies kept"], Inexact[Tensor, "kept copies"]]:
        """With F_A F_Bᴴ = U S Vᴴ, balanced truncation projects by F_Bᴴ V S⁻¹ Uᴴ F_A, over the leading S."""
        a, b = self._pairs[irrep]
        eye = torch.eye(a.shape[1], dtype=a.dtype, device=a.device)
        if kept in (0, len(eye)):
            return eye[:, :kept], eye[:kept]
        rank = (
            min(kept, int(self.balanced[self.frame.labels[irrep]].count_nonzero())) if by == "balanced" else 0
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

    def merged(self, other: LayerMoments) -> LayerMoments:
        return replace(
            self if self.origin.space else other,
            sites=self.sites + other.sites,
            floor=max(self.floor, other.floor),
            activation_sums=joined(self.activation_sums, other.activation_sums),
            gradient_sums=joined(self.gradient_sums, other.gradient_sums),
        )

    def placed(self, device: Device | None, space: Space | None, source: Source) -> LayerMoments:
        a, b = ([part.to(device) for part in parts] for parts in (self.activation_sums, self.gradient_sums))
        origin = replace(self.origin, space=space)
        return replace(self, origin=origin, activation_sums=a, gradient_sums=b, source=source)

    def shortage(self, rows_a_copy: int = _ROWS_A_COPY) -> int:
        """The sites that would give each copy so many rows, or 0 if there were enough."""
        wanted = math.ceil((rows_a_copy * self.frame.copies / self.frame.dims).max())
        return wanted if self.sites < wanted else 0


def check_alike(ours: Mapping[str, LayerMoments], theirs: Mapping[str, LayerMoments]) -> None:
    """Whether another survey has all of our layers, from the same model and output."""
    for name, layer in ours.items():
        if name not in theirs:
            raise ValueError(f"One of the surveys lacks the layer {name!r}. Survey the same layers.")
        check_same_frame(name, layer.frame, theirs[name].frame)
    source_of(ours).check_alike(source_of(theirs))


def source_of(layers: Mapping[str, LayerMoments]) -> Source:
    return next(iter(layers.values())).source


def check_same_frame(name: str, first: Frame, second: Frame) -> None:
    if not first.agrees(second):
        other = "the same in another basis" if str(first) == str(second) else second
        raise ValueError(
            f"The layer {name!r} holds {first} in one place, and {other} in another. A survey needs one width. "
            "If an axis of sites was taken for channels, flatten it into axis 0."
        )


def _real(factor: Tensor) -> Tensor:
    """For a real FᴴF."""
    return torch.cat([factor.real, factor.imag]) if factor.is_complex() else factor
