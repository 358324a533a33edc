"""Random groups, signals and orbits. Each orbit is made by moving the data, with no transform and no space."""

import math
from dataclasses import dataclass

import torch
from hypothesis import strategies as st

from gbias import groups, spaces
from tests.cases import GAP_GROUPS, random_action, shuffled_table
from tests.reference import POINT_ORBITS, left_translates, with_shifts

DOUBLES = st.sampled_from([torch.float64, torch.complex128])
DTYPES = st.sampled_from([torch.float64, torch.complex128, torch.float32, torch.complex64])
AXES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
QUADRATURES = st.sampled_from(["equiangular", "gauss-legendre", "clenshaw-curtis"])


def tolerance(x):
    return 1e-9 if x.real.dtype == torch.float64 else 3e-5


def noise(draw, shape, dtype):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(draw(st.integers(0, 999))))


@st.composite
def metacyclic_groups(draw):
    n, m = draw(st.integers(3, 13)), draw(st.integers(2, 6))
    multiplier = draw(st.sampled_from([k for k in range(n - 1, 0, -1) if pow(k, m, n) == 1]))
    return groups.semidirect_product(groups.cyclic(n), groups.cyclic(m), [multiplier])


FACTORS = st.one_of(
    st.integers(1, 70).map(groups.cyclic),
    st.integers(1, 12).map(groups.dihedral),
    st.integers(1, 5).map(groups.symmetric),
    st.just(groups.quaternion()),
    metacyclic_groups(),
    st.sampled_from(GAP_GROUPS[1:]).map(lambda entry: groups.from_permutations(entry["generators"])),
)


@st.composite
def finite_groups(draw, largest=160):
    factors = [draw(FACTORS.filter(lambda group: group.order <= largest))]
    for factor in draw(st.lists(FACTORS, max_size=3)):
        if factor.order * math.prod(each.order for each in factors) <= largest:
            factors.append(factor)
    group = groups.direct_product(*factors) if len(factors) > 1 else factors[0]
    seed = draw(st.integers(0, 5))
    return groups.from_table(shuffled_table(group)) if seed == 5 else group


@st.composite
def lie_groups(draw, highest=3):
    build = draw(st.sampled_from([groups.so2, groups.o2, groups.so3, groups.o3, groups.su2]))
    options = {} if build in (groups.so2, groups.o2) else {"quadrature": draw(QUADRATURES)}
    return build(draw(st.integers(0, highest)), **options)


def elements_and_weights(group):
    if isinstance(group, groups.FiniteGroup):
        return torch.arange(group.order), torch.ones(group.order, dtype=torch.float64)
    return group.grid().flatten(0, -3), group.weights().flatten()


def random_function(draw, group, axes, dtype):
    """A sum of the irreps' entries, as a function from elements (..., n) to values (..., *axes, n)."""
    blocks = [noise(draw, (*axes, irrep.dim, irrep.dim), torch.complex128) for irrep in group.irreps]

    def function(elements):
        pairs = zip(group.irreps, blocks, strict=True)
        values = sum(torch.einsum("uij,...ij->...u", irrep.matrices(elements), block) for irrep, block in pairs)
        return (values if dtype.is_complex else values.real).to(dtype)

    return function


@st.composite
def signals(draw, dtypes=DTYPES, largest=160, highest=3):
    """A group of either kind, and signals in its band."""
    group, axes = draw(finite_groups(largest) | lie_groups(highest)), draw(AXES)
    values = random_function(draw, group, axes, draw(dtypes))(elements_and_weights(group)[0])
    return group, values.unflatten(-1, group.grid_shape)


@dataclass
class Orbit:
    """`moved` holds g·x for each g. `scale` has the square roots of the quadratures' weights."""

    space: object
    moved: torch.Tensor
    scale: torch.Tensor | float = 1.0

    def matrix(self):
        return self.moved.to(torch.complex128) * self.scale


def roots(group, like):
    return group.weights().sqrt().view(-1, *[1] * (like.ndim - 1))


@st.composite
def on_a_finite_group(draw, dtype):
    group = draw(finite_groups())
    moved = left_translates(noise(draw, (*draw(AXES), group.order), dtype), group)
    return Orbit(group, moved.unflatten(-1, group.grid_shape))


@st.composite
def on_a_lie_group(draw, dtype):
    group = draw(lie_groups(1))
    elements, weights = elements_and_weights(group)
    values = random_function(draw, group, draw(AXES), dtype)((elements.mH[:, None] @ elements).flatten(0, 1))
    moved = values.unflatten(-1, (len(elements), -1)).movedim(-2, 0).unflatten(-1, group.grid_shape)
    return Orbit(group, moved, roots(group, moved) * weights.sqrt().view(group.grid_shape))


@st.composite
def on_an_image(draw, dtype):
    name, height = draw(st.sampled_from(list(POINT_ORBITS))), draw(st.integers(1, 7))
    width = draw(st.integers(1, 7)) if name in ("p1", "p2", "pm", "pmm") else height
    x = noise(draw, (*draw(AXES), height, width), dtype)
    return Orbit(spaces.image(name).bind((1, *x.shape)), with_shifts(torch.stack(POINT_ORBITS[name](x))))


@st.composite
def under_matrices(draw, dtype):
    group = draw(finite_groups(40))
    matrices = random_action(group, draw(st.lists(st.integers(-3, 3), min_size=1, max_size=3)))
    x = noise(draw, (draw(st.integers(1, 3)), matrices.shape[-1]), dtype)
    return Orbit(spaces.from_matrices(group, matrices), x @ matrices.mT.to(dtype))


@st.composite
def on_a_point_cloud(draw, dtype):
    name = draw(st.sampled_from(["SO(2)", "O(2)", "SO(3)", "O(3)"]))
    group = groups.from_name(f"{name} up to degree 1")
    x = noise(draw, (draw(st.integers(1, 6)), len(group.identity)), dtype)
    moved = x @ elements_and_weights(group)[0].mT.to(dtype)
    return Orbit(spaces.point_cloud(name), moved, roots(group, moved))


@st.composite
def on_the_sphere(draw, dtype):
    """Polynomials, as sums of powers of affine functions."""
    sphere = spaces.sphere(draw(st.integers(0, 3)), quadrature=draw(QUADRATURES))
    directions = noise(draw, (3, draw(st.integers(1, 3)), 4), torch.float64)
    turned = sphere.points() @ elements_and_weights(sphere.group)[0][:, None]
    powers = (torch.einsum("gabi,ick->gcabk", turned, directions) + 1) ** sphere.max_degree
    moved = powers.to(dtype) @ noise(draw, (4,), dtype)
    return Orbit(sphere, moved, roots(sphere.group, moved) * sphere.weights().sqrt())


KINDS = [on_a_finite_group, on_a_lie_group, on_an_image, under_matrices, on_a_point_cloud, on_the_sphere]
