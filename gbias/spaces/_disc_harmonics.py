"""An image's coefficients on the harmonics of a disc.

The basis starts from J_k(z r / R) cos kθ and sin kθ, where z is a zero of J_k and z / R is at most π.
Their samples B are nearly orthonormal, and the nearest orthonormal set B (BᵀB)^(-1/2) takes their place. That
changes nothing for a smooth image that vanishes at the rim, whose sums over pixels equal the integrals.

The grid's two mirrors split the harmonics into four orthogonal parities, each known from a quarter of the disc.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from numpy.polynomial import chebyshev
from torch import Tensor

from gbias import groups
from gbias.common import Constant, full_precision, with_exact_products

_MOST_DENSE_ENTRIES = 2**27
_RING_WIDTH, _RING_NODES = 8, 36  # So many nodes interpolate any profile to round-off over so many pixels.
_ROUGH_RING_NODES = 20  # And so many to within 0.2%, which will do for bounds that have a margin.
_BAND = 16
_TAYLOR_TERMS, _NEWTON_STEPS = 11, 4
_LANCZOS_STEPS = 16

Linear = Callable[[Inexact[Tensor, "samples pixels"]], Inexact[Tensor, "samples harmonics"]]


@dataclass(frozen=True)
class Dense:
    basis: Constant

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.basis.like(x)


@dataclass(frozen=True)
class Rings:
    """The weights that interpolate a profile from the disc's nodes to each ring's, and on to its pixels."""

    to_nodes: Constant
    to_pixels: list[Constant]

    def image(
        self, x: Inexact[Tensor, "degrees samples nodes"], waves: Tensor
    ) -> Inexact[Tensor, "samples pixels"]:
        """The sum over the degrees of profile times wave."""
        parts = (x @ self.to_nodes.like(x)).chunk(len(self.to_pixels), dim=2)
        image = [
            ((part.flatten(1).T @ wave.T).unflatten(0, part.shape[1:]) * weights.like(x)).sum(1)
            for part, weights, wave in zip(parts, self.to_pixels, waves.split(self.sizes()), strict=True)
        ]
        return torch.cat(image, dim=1)

    def transposed(
        self, x: Inexact[Tensor, "samples pixels"], waves: Tensor
    ) -> Inexact[Tensor, "degrees samples nodes"]:
        rings = zip(x.split(self.sizes(), 1), self.to_pixels, waves.split(self.sizes()), strict=True)
        sums = [(part[:, None] * weights.like(x)) @ wave for part, weights, wave in rings]
        return torch.cat(sums, dim=1).permute(2, 0, 1).contiguous() @ self.to_nodes.like(x).T

    def sizes(self) -> list[int]:
        return [weights.array.shape[1] for weights in self.to_pixels]


class Factored:
    """For discs too large to hold B. It is a wave times a profile, which is interpolated from a few radii.

    (BᵀB)^(-1/2) is a Chebyshev series in BᵀB. The profiles are in `bands` of (degrees, nodes, profiles), where
    a degree has zeros in place of those that it lacks.
    """

    def __init__(
        self,
        rings: Rings,
        rough: Rings,
        waves: Float[np.ndarray, "pixels degrees"],
        bands: Sequence[Constant],
        bounds: tuple[float, float] | None,
    ) -> None:
        self._rings, self._waves, self._bands = rings, Constant(waves), bands
        with full_precision(torch.device("cpu")):
            low, high = self.bounds = bounds or self._extreme_eigenvalues(rough)
        self._centre, self._reach = (high + low) / 2, (high - low) / 2
        self._rate = (math.sqrt(high) - math.sqrt(low)) / (math.sqrt(high) + math.sqrt(low))

    def __call__(self, x: Tensor) -> Tensor:
        degree = math.ceil(math.log(torch.finfo(x.dtype).eps, self._rate))
        series = chebyshev.chebinterpolate(lambda t: (self._centre + self._reach * t) ** -0.5, degree).tolist()
        earlier, term = None, self._transposed(x, self._rings)
        total = series[0] * term
        for coefficient in series[1:]:
            step = (self._gram(term, self._rings) - self._centre * term) / self._reach
            earlier, term = term, step if earlier is None else 2 * step - earlier
            total = total.add(term, alpha=coefficient)
        return total

    def _transposed(self, x: Inexact[Tensor, "samples pixels"], rings: Rings) -> Tensor:
        parts = rings.transposed(x, self._waves.like(x)).split([len(band.array) for band in self._bands])
        sums = [part @ band.like(x) for part, band in zip(parts, self._bands, strict=True)]
        return torch.cat([part.transpose(0, 1).flatten(1) for part in sums], dim=1)

    def _gram(self, x: Inexact[Tensor, "samples harmonics"], rings: Rings) -> Tensor:
        bands = [band.like(x) for band in self._bands]
        parts = zip(x.split([len(band) * band.shape[2] for band in bands], dim=1), bands, strict=True)
        at_nodes = [part.unflatten(1, (len(band), -1)).transpose(0, 1) @ band.mT for part, band in parts]
        return self._transposed(rings.image(torch.cat(at_nodes), self._waves.like(x)), rings)

    def _extreme_eigenvalues(self, rings: Rings) -> tuple[float, float]:
        """Of BᵀB, with a margin. They stand apart from the rest, so Lanczos's method soon finds them."""
        noise = np.random.default_rng(0).standard_normal((1, len(self._waves.array)), np.float32)
        vector = self._transposed(with_exact_products(torch.from_numpy(noise)), rings)
        earlier, diagonal, beside = torch.zeros_like(vector), [], []
        for _ in range(_LANCZOS_STEPS):
            beside.append(vector.norm().item())
            vector = vector / beside[-1]
            image = self._gram(vector, rings)
            diagonal.append((image * vector).sum().item())
            earlier, vector = vector, image - diagonal[-1] * vector - beside[-1] * earlier
        values = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1:], -1))
        return 0.85 * values[0], 1.05 * values[-1]


@dataclass(frozen=True)
class Parity:
    """The harmonics that the mirrors treat alike. `signs` folds a pixel's mirror images into one."""

    pixels: Constant
    signs: Constant
    analyse: Linear

    def __call__(self, x: Inexact[Tensor, "samples pixels"]) -> Inexact[Tensor, "samples harmonics"]:
        return self.analyse((x[:, self.pixels.like(x)] * self.signs.like(x)).sum(1))


@dataclass(frozen=True)
class DiscHarmonics:
    """`places[k]` says where degree k lies in the parities' results: each profile's cosine and any sine."""

    parities: list[Parity]
    places: list[Int[np.ndarray, "profiles parts"]]
    count: int


def disc_harmonics(grid: tuple[int, ...], max_degree: int | None) -> DiscHarmonics:
    radius = min(grid) / 2
    top = math.floor(min(math.pi * radius, math.inf if max_degree is None else max_degree))
    groups.check_entries(
        round(radius**2 * (6 * top + 256)),
        f"The harmonics of a disc of {min(grid)} pixels",
        "Pass a smaller max_degree, or use smaller images.",
    )
    most = min((math.pi * radius) ** 2 / 4, (2 * top + 1) * radius)
    is_dense = math.pi * radius**2 * most <= _MOST_DENSE_ENTRIES
    pixels, radii, angles = _quarter(grid)
    if is_dense:
        nodes, ring = np.unique(radii, return_inverse=True)
    else:
        (nodes, rings), (_, rough) = _rings(radii, _RING_NODES), _rings(radii, _ROUGH_RING_NODES)
    profiles = _profiles(radius, top, nodes)
    repeats = (pixels == pixels[0]).sum(0)  # A pixel on an axis is its own mirror image.
    parities, places, count = [], [list[np.ndarray]() for _ in profiles], 0
    bounds = None
    for is_odd in range(min(2, len(profiles))):
        alike, degrees = profiles[is_odd::2], np.arange(is_odd, len(profiles), 2)
        bands = [] if is_dense else [_padded(alike[k : k + _BAND]) for k in range(0, len(alike), _BAND)]
        turns = np.vander(np.exp(2j * angles), len(degrees), increasing=True)  # Far quicker than cos and sin.
        turns *= (2 / np.sqrt(repeats) * np.exp(1j * is_odd * angles))[:, None]
        for is_sine, wave in enumerate((np.real, np.imag)[: 2 if degrees[-1] else 1]):
            waves = wave(turns).copy()
            sizes = [p.shape[1] if k or not is_sine else 0 for k, p in zip(degrees, alike, strict=True)]
            analyse: Linear
            if is_dense:
                columns = [
                    p[ring, :size] * w[:, None] for p, size, w in zip(alike, sizes, waves.T, strict=True)
                ]
                analyse = Dense(Constant(_nearest_orthonormal(np.concatenate(columns, axis=1))))
            else:
                # A diagonal mirror swaps the odd cosines and sines, which then share their eigenvalues.
                is_twin = is_odd and is_sine and (grid[0] - grid[1]) % 2 == 0
                analyse = Factored(rings, rough, waves, bands, bounds if is_twin else None)
                bounds = analyse.bounds
            signs = np.kron([1, (-1) ** (is_odd + is_sine)], [1, (-1) ** is_sine])[:, None] / np.sqrt(
                4 * repeats
            )
            parities.append(Parity(Constant(pixels), Constant(signs), analyse))
            for index, (degree, size) in enumerate(zip(degrees, sizes, strict=True)):
                if size:
                    places[degree].append(count + np.arange(size))
                count += size if is_dense else bands[index // _BAND].array.shape[2]
    return DiscHarmonics(parities, [np.stack(parts, axis=1) for parts in places], count)


def _quarter(grid: tuple[int, ...]) -> tuple[Int[np.ndarray, "4 pixels"], np.ndarray, np.ndarray]:
    """The disc's lower right pixels from the centre out, with their mirror images, radii and angles."""
    down, right = np.indices(grid).reshape(2, -1) - (np.array(grid)[:, None] - 1) / 2
    radii, cells = np.hypot(down, right), np.arange(math.prod(grid)).reshape(grid)
    chosen = np.flatnonzero((radii < min(grid) / 2) & (down >= 0) & (right >= 0))
    chosen = chosen[np.argsort(radii[chosen])]
    images = [cells[::rows, ::columns].ravel()[chosen] for rows, columns in itertools.product((1, -1), (1, -1))]
    return np.stack(images), radii[chosen], np.arctan2(right, down)[chosen]


def _rings(radii: np.ndarray, nodes_per_ring: int) -> tuple[np.ndarray, Rings]:
    """With the disc's nodes, which are the same for any `nodes_per_ring`."""
    rings, offsets = np.divmod(radii / _RING_WIDTH, 1)
    distinct, starts = np.unique(rings, return_index=True)
    ring_nodes, weights = _interpolation(nodes_per_ring, offsets)
    to_pixels = [Constant(part.copy()) for part in np.split(weights, starts[1:], axis=1)]
    span = _RING_WIDTH * len(distinct)
    # A profile's Chebyshev coefficient n is like J_n(phase), which is round-off from `count` on.
    phase = math.pi * span / 2
    count = math.ceil(phase + 11 * phase ** (1 / 3))
    nodes, to_nodes = _interpolation(count, np.add.outer(distinct, ring_nodes).ravel() / len(distinct))
    return span * nodes, Rings(Constant(to_nodes), to_pixels)


def _interpolation(count: int, points: np.ndarray) -> tuple[np.ndarray, Float[np.ndarray, "nodes points"]]:
    """Chebyshev nodes in (0, 1), and the barycentric weights that interpolate from them."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    nodes = np.sin(angles / 2) ** 2
    gaps = points - nodes[:, None]
    gaps[gaps == 0] = 1e-30  # A point on a node takes that node's value.
    weights = ((-1) ** np.arange(count) * np.sin(angles))[:, None] / gaps
    return nodes, weights / weights.sum(0)


def _profiles(radius: float, top: int, radii: np.ndarray) -> list[Float[np.ndarray, "radii profiles"]]:
    """J_k(z r / R) for each degree k, scaled so that its harmonics have length 1.

    scipy would take half a minute at side 224. Here exp(ix sin t) = Σ J_k(x) exp(ikt) gives every degree at
    x = 0, ½, 1, …, and 2 J'_k = J_(k-1) - J_(k+1) the Taylor series about those points.
    """
    centres = np.arange(2 * math.pi * max(radius, radii.max()) + 2) / 2
    angles = np.linspace(0, 2 * np.pi, 64 * math.ceil((1.2 * centres[-1] + top + 100) / 64), endpoint=False)
    table = np.fft.fft(np.exp(1j * np.outer(centres, np.sin(angles))), norm="forward").real.T
    series, near = [], table[np.arange(1 - _TAYLOR_TERMS, _TAYLOR_TERMS + top)]
    for power in range(1, _TAYLOR_TERMS + 1):
        series.append(near[_TAYLOR_TERMS - power :][: top + 1])
        near = (near[:-2] - near[2:]) / (2 * power)
    terms = np.stack(series)
    slopes = terms[1:] * np.arange(1, _TAYLOR_TERMS)[:, None, None]
    degrees, before = np.nonzero(np.diff(terms[0] > 0) & (centres[:-1] > np.arange(top + 1)[:, None]))
    zeros = centres[before] + 0.25
    for _ in range(_NEWTON_STEPS):
        zeros -= _taylor(terms, degrees, zeros) / _taylor(slopes, degrees, zeros)
    degrees, zeros = degrees[zeros <= math.pi * radius], zeros[zeros <= math.pi * radius]
    lengths = radius * np.abs(_taylor(slopes, degrees, zeros)) * np.sqrt(np.pi / np.where(degrees, 2, 1))
    return [
        _taylor(terms, k, np.outer(radii, zeros[degrees == k] / radius)) / lengths[degrees == k]
        for k in range(degrees[-1] + 1)
    ]


def _taylor(
    terms: Float[np.ndarray, "powers degrees centres"], degrees: np.ndarray | int, x: np.ndarray
) -> np.ndarray:
    """About the nearest multiple of ½."""
    nearest = np.rint(2 * x)
    cells = nearest.astype(np.intp) + degrees * terms.shape[2]
    offsets, total = x - nearest / 2, np.zeros_like(x)
    for term in terms[::-1]:
        total *= offsets
        total += term.take(cells)
    return total


def _padded(profiles: Sequence[np.ndarray]) -> Constant:
    """The lowest degree has the most profiles."""
    band = np.zeros((len(profiles), *profiles[0].shape))
    for target, profile in zip(band, profiles, strict=True):
        target[:, : profile.shape[1]] = profile
    return Constant(band)


def _nearest_orthonormal(columns: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(columns.T @ columns)
    half = vectors * values**-0.25
    return columns @ (half @ half.T)
