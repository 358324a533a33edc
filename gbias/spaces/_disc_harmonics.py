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
from numpy.polynomial import chebyshev, polynomial
from torch import Tensor

from gbias import groups
from gbias.common import Constant, full_precision, with_exact_products

_MOST_DENSE_ENTRIES = 2**27
_RING_WIDTH, _RING_NODES = 8, 36  # So many nodes interpolate any profile to round-off over so many pixels.
_TAYLOR_TERMS, _NEWTON_STEPS = 11, 4
_LANCZOS_STEPS = 16

Linear = Callable[[Inexact[Tensor, "samples pixels"]], Inexact[Tensor, "samples harmonics"]]


@dataclass(frozen=True)
class Dense:
    basis: Constant

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.basis.like(x)


class Factored:
    """For discs too large to hold B. On a ring, it is a wave times a profile interpolated from a few radii.

    (BᵀB)^(-1/2) is a Chebyshev series in BᵀB. A degree has zeros in place of the profiles that it lacks.
    """

    def __init__(
        self, interpolations: Sequence[Constant], waves: Float[np.ndarray, "pixels degrees"], profiles: Constant
    ) -> None:
        self._sizes = [ring.array.shape[1] for ring in interpolations]
        self._interpolations, self._waves, self._profiles = interpolations, Constant(waves), profiles
        with full_precision(torch.device("cpu")):
            low, high = self._extreme_eigenvalues()
        self._centre, self._reach = (high + low) / 2, (high - low) / 2
        self._rate = (math.sqrt(high) - math.sqrt(low)) / (math.sqrt(high) + math.sqrt(low))

    def __call__(self, x: Tensor) -> Tensor:
        degree = math.ceil(math.log(torch.finfo(x.dtype).eps, self._rate))
        series = chebyshev.chebinterpolate(lambda t: (self._centre + self._reach * t) ** -0.5, degree).tolist()
        earlier, term = None, self._transposed(x)
        total = series[0] * term
        for coefficient in series[1:]:
            step = (self._gram(term) - self._centre * term) / self._reach
            earlier, term = term, step if earlier is None else 2 * step - earlier
            total = total.add(term, alpha=coefficient)
        return total.transpose(0, 1).flatten(1)

    def _transposed(self, x: Inexact[Tensor, "samples pixels"]) -> Inexact[Tensor, "degrees samples profiles"]:
        rings = zip(x.split(self._sizes, 1), self._interpolations, self._ring_waves(x), strict=True)
        sums = [waves.T @ (part[:, None] * nodes.like(x)).flatten(0, 1).T for part, nodes, waves in rings]
        return torch.cat([part.unflatten(1, (len(x), -1)) for part in sums], dim=2) @ self._profiles.like(x)

    def _gram(self, x: Inexact[Tensor, "degrees samples profiles"]) -> Tensor:
        at_nodes = (x @ self._profiles.like(x).mT).split(_RING_NODES, dim=2)
        image = [
            ((part.flatten(1).T @ waves.T).unflatten(0, (-1, _RING_NODES)) * nodes.like(x)).sum(1)
            for part, nodes, waves in zip(at_nodes, self._interpolations, self._ring_waves(x), strict=True)
        ]
        return self._transposed(torch.cat(image, dim=1))

    def _ring_waves(self, like: Tensor) -> Sequence[Tensor]:
        return self._waves.like(like).split(self._sizes)

    def _extreme_eigenvalues(self) -> tuple[float, float]:
        """Of BᵀB, with a margin. They stand apart from the rest, so Lanczos's method soon finds them."""
        noise = np.random.default_rng(0).standard_normal((1, sum(self._sizes)), np.float32)
        vector = self._transposed(with_exact_products(torch.from_numpy(noise)))
        earlier, diagonal, beside = torch.zeros_like(vector), [], []
        for _ in range(_LANCZOS_STEPS):
            beside.append(vector.norm().item())
            vector = vector / beside[-1]
            image = self._gram(vector)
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
        nodes, interpolations = _rings(radii)
    profiles = _profiles(radius, top, nodes)
    repeats = (pixels == pixels[0]).sum(0)  # A pixel on an axis is its own mirror image.
    parities, places, count = [], [list[np.ndarray]() for _ in profiles], 0
    for is_odd in range(min(2, len(profiles))):
        alike, degrees = profiles[is_odd::2], np.arange(is_odd, len(profiles), 2)
        if not is_dense:
            padded = Constant(np.zeros((len(alike), *alike[0].shape)))
            for target, profile in zip(padded.array, alike, strict=True):
                target[:, : profile.shape[1]] = profile
        for is_sine, wave in enumerate((np.cos, np.sin)[: 2 if degrees[-1] else 1]):
            waves = wave(np.outer(angles, degrees)) * (2 / np.sqrt(repeats))[:, None]
            sizes = [p.shape[1] if k or not is_sine else 0 for k, p in zip(degrees, alike, strict=True)]
            analyse: Linear
            if is_dense:
                columns = [
                    p[ring, :size] * w[:, None] for p, size, w in zip(alike, sizes, waves.T, strict=True)
                ]
                analyse = Dense(Constant(_nearest_orthonormal(np.concatenate(columns, axis=1))))
            else:
                analyse = Factored(interpolations, waves, padded)
            signs = np.kron([1, (-1) ** (is_odd + is_sine)], [1, (-1) ** is_sine])[:, None] / np.sqrt(
                4 * repeats
            )
            parities.append(Parity(Constant(pixels), Constant(signs), analyse))
            for degree, size in zip(degrees, sizes, strict=True):
                places[degree] += [count + np.arange(size)] * bool(size)
                count += size if is_dense else padded.array.shape[2]
    return DiscHarmonics(parities, [np.stack(parts, axis=1) for parts in places], count)


def _quarter(grid: tuple[int, ...]) -> tuple[Int[np.ndarray, "4 pixels"], np.ndarray, np.ndarray]:
    """The disc's lower right pixels from the centre out, with their mirror images, radii and angles."""
    down, right = np.indices(grid).reshape(2, -1) - (np.array(grid)[:, None] - 1) / 2
    radii, cells = np.hypot(down, right), np.arange(math.prod(grid)).reshape(grid)
    chosen = np.flatnonzero((radii < min(grid) / 2) & (down >= 0) & (right >= 0))
    chosen = chosen[np.argsort(radii[chosen])]
    images = [cells[::rows, ::columns].ravel()[chosen] for rows, columns in itertools.product((1, -1), (1, -1))]
    return np.stack(images), radii[chosen], np.arctan2(right, down)[chosen]


def _rings(radii: np.ndarray) -> tuple[np.ndarray, list[Constant]]:
    """Each ring's Chebyshev nodes, and the weights (nodes, pixels) that interpolate from them."""
    nodes, (rings, offsets) = chebyshev.chebpts1(_RING_NODES), np.divmod(radii / _RING_WIDTH, 1)
    at_nodes, at_pixels = (chebyshev.chebvander(t, _RING_NODES - 1).T for t in (nodes, 2 * offsets - 1))
    distinct, starts = np.unique(rings, return_index=True)
    weights = np.split(np.linalg.solve(at_nodes, at_pixels), starts[1:], axis=1)
    return _RING_WIDTH * np.add.outer(distinct, (nodes + 1) / 2).ravel(), [Constant(w.copy()) for w in weights]


def _profiles(radius: float, top: int, radii: np.ndarray) -> list[Float[np.ndarray, "radii profiles"]]:
    """J_k(z r / R) for each degree k, scaled so that its harmonics have length 1.

    scipy would take half a minute at side 224. Here exp(ix sin t) = Σ J_k(x) exp(ikt) gives every degree at
    x = 0, ½, 1, …, and 2 J'_k = J_(k-1) - J_(k+1) the Taylor series about those points.
    """
    centres = np.arange(2 * math.pi * max(radius, radii.max()) + 2) / 2
    angles = np.linspace(0, 2 * np.pi, 64 * math.ceil((1.2 * centres[-1] + top + 100) / 64), endpoint=False)
    table = np.fft.fft(np.exp(1j * np.outer(centres, np.sin(angles))), norm="forward").real.T
    profiles = []
    for degree in range(top + 1):
        terms, near = [], table[np.arange(1 - _TAYLOR_TERMS, _TAYLOR_TERMS) + degree]
        for power in range(1, _TAYLOR_TERMS + 1):
            terms.append(near[len(near) // 2])
            near = (near[:-2] - near[2:]) / (2 * power)
        slopes = polynomial.polyder(terms)
        zeros = centres[:-1][np.diff(terms[0] > 0) & (centres[:-1] > degree)] + 0.25
        for _ in range(_NEWTON_STEPS):
            zeros -= _taylor(terms, zeros) / _taylor(slopes, zeros)
        if not len(zeros := zeros[zeros <= math.pi * radius]):
            break
        lengths = radius * np.abs(_taylor(slopes, zeros)) * math.sqrt(math.pi / (2 if degree else 1))
        profiles.append(_taylor(terms, np.outer(radii, zeros / radius)) / lengths)
    return profiles


def _taylor(terms: Sequence[np.ndarray] | np.ndarray, x: np.ndarray) -> np.ndarray:
    """About the nearest multiple of ½."""
    nearest = np.rint(2 * x).astype(np.intp)
    offsets, total = x - nearest / 2, np.zeros_like(x)
    for term in reversed(terms):
        total *= offsets
        total += term.take(nearest)
    return total


def _nearest_orthonormal(columns: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(columns.T @ columns)
    half = vectors * values**-0.25
    return columns @ (half @ half.T)
