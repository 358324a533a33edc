"""Small models around one layer, and a survey of it that visits every g and knows no irrep."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

import gbias
from gbias import groups, spaces
from tests.reference import left_translates


class Around(nn.Module):
    """A dense map, the layer "hidden", and a head that is not linear. No part of it is equivariant."""

    def __init__(self, shape, outputs=1):
        super().__init__()
        size = torch.Size(shape).numel()
        self.first, self.hidden = nn.Linear(size, size), nn.Unflatten(1, shape)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(size, 24), nn.Tanh(), nn.Linear(24, outputs))
        self.double()

    def forward(self, x):
        return self.head(self.hidden(self.first(x)))

    def inputs(self, count=60):
        return torch.randn(count, self.first.in_features, dtype=self.first.weight.dtype)


def linear_g_cnn(group, depth):
    """Each convolution is a dense matrix of a filter's translates."""
    layers = [nn.Linear(group.order, size, False).double() for size in [group.order] * (depth - 1) + [1]]
    for layer in layers[:-1]:
        layer.weight.data = left_translates(layer.weight.data[0], group)
    return nn.Sequential(*layers)


@dataclass
class Case:
    """`sites` lays a tensor out as (sites, channels), and `matrices` act on those channels."""

    space: object
    shape: tuple
    matrices: torch.Tensor
    sites: object = lambda h: h.flatten(1)


def eye(size):
    return torch.eye(size, dtype=torch.float64)


def copies(count, matrices):
    return torch.stack([torch.kron(eye(count), matrix.contiguous()) for matrix in matrices])


def pixels(axes):
    return lambda h: h.flatten(-axes).flatten(1, -2).mT.flatten(0, 1)


def on_group(group, channels=2):
    return Case(group, (channels, group.order), copies(channels, left_translates(eye(group.order), group).mT))


def turned(group):
    """Two regular fields in a random basis."""
    basis = torch.linalg.qr(torch.randn(2 * group.order, 2 * group.order, dtype=torch.float64)).Q
    matrices = basis @ on_group(group).matrices @ basis.T
    return Case(spaces.from_matrices(group, matrices), (len(basis),), matrices)


def of_irreps(layout):
    """The icosahedron's turns and their opposites average degrees up to 2 as O(3) does."""
    from e3nn import o3
    from scipy.spatial.transform import Rotation

    rotations = torch.from_numpy(Rotation.create_group("I").as_matrix())
    points, blocks = torch.randn(9, 3, dtype=torch.float64), []
    for degree, count, is_odd in [(0, 3, 0), (1, 2, 1), (1, 1, 0), (2, 2, 0)]:
        before, after = (o3.spherical_harmonics(degree, p, False) for p in (points, points @ rotations.mT))
        wigner = (before.pinverse() @ after).mT
        both = torch.cat([wigner, (-1) ** is_odd * wigner]).contiguous()
        blocks.append(copies(count, both) if layout == "mul_ir" else torch.kron(both, eye(count)[None]))
    matrices = torch.stack([torch.block_diag(*parts) for parts in zip(*blocks, strict=True)])
    return Case(spaces.from_irreps("3x0e + 2x1o + 1e + 2x2e", layout=layout), (22,), matrices)


def of_escnn(kind):
    from escnn import group, gspaces

    gspace = {
        "C8": lambda: gspaces.rot2dOnR2(8),
        "D3": lambda: gspaces.no_base_space(group.dihedral_group(3)),
        "SO(2)": lambda: gspaces.rot2dOnR2(-1, maximum_frequency=2),
    }[kind]()
    source = gspace.fibergroup
    own = source.bl_regular_representation(2) if source.continuous else source.regular_representation
    summed = group.directsum([own, source.irreps()[-1 if kind == "D3" else 1], source.trivial_representation])
    basis = torch.linalg.qr(torch.randn(summed.size, summed.size, dtype=torch.float64)).Q.numpy()
    field_type = gspace.type(own, group.change_basis(summed, basis, "mixed"))
    elements = source.grid(7, "regular") if source.continuous else source.elements
    matrices = torch.stack([torch.from_numpy(field_type.representation(g)) for g in elements])
    axes = gspace.dimensionality
    return Case(field_type, (field_type.size, *[2] * axes), matrices, *[pixels(axes)] * bool(axes))


def vectors():
    matrices = torch.stack([torch.tensor([[0.0, -1], [1, 0]]).double().matrix_power(k) for k in range(4)])
    return Case(spaces.vector_field(spaces.image("p4")), (3, 2, 2, 2), copies(3, matrices), pixels(2))


def of_sets():
    import itertools

    matrices = torch.stack([eye(4)[list(order)] for order in itertools.permutations(range(4))])
    return Case(spaces.sets(), (3, 4), copies(3, matrices))


BUILDERS = {
    "D4": lambda: on_group(groups.dihedral(4)),
    "C5": lambda: on_group(groups.cyclic(5)),
    "Q8": lambda: on_group(groups.quaternion()),
    "C7:C3": lambda: on_group(groups.from_permutations([[1, 2, 3, 4, 5, 6, 0], [0, 2, 4, 6, 1, 3, 5]]), 1),
    "Q8 turned": lambda: turned(groups.quaternion()),
    "C3 turned": lambda: turned(groups.cyclic(3)),
    "S3 by its table": lambda: turned(groups.from_table(groups.symmetric(3).table())),
    "irreps": lambda: of_irreps("mul_ir"),
    "ir_mul": lambda: of_irreps("ir_mul"),
    "escnn C8": lambda: of_escnn("C8"),
    "escnn D3": lambda: of_escnn("D3"),
    "escnn SO(2)": lambda: of_escnn("SO(2)"),
    "p4m": lambda: Case(spaces.image("p4m"), (5, 3, 3), eye(5)[None], pixels(2)),
    "D4 image": lambda: Case(spaces.image("D4"), (5, 2, 2), eye(5)[None], pixels(2)),
    "disc": lambda: Case(spaces.disc("O(2)"), (3, 4, 4), eye(3)[None], pixels(2)),
    "volume": lambda: Case(spaces.volume("Oh"), (4, 2, 2, 2), eye(4)[None], pixels(3)),
    "vectors": vectors,
    "tokens": lambda: Case(spaces.tokens("D4", prefix=2), (6, 5), eye(5)[None], lambda h: h.flatten(0, 1)),
    "channels last": lambda: Case(
        spaces.rearranged(spaces.image("p4"), "b h w c -> b c h w"),
        (2, 2, 5),
        eye(5)[None],
        lambda h: h.flatten(0, 2),
    ),
    "sets": of_sets,
}


@cache
def case_named(name):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return BUILDERS[name]()


def surveyed(name, outputs=1, **options):
    case = case_named(name)
    model = Around(case.shape, outputs)
    x = model.inputs()
    return case, model, x, gbias.survey(model, x, layers={"hidden": case.space}, **options)


def dense_moments(case, model, x):
    """A and B, as the definition has them."""
    h = model.hidden(model.first(x)).detach().requires_grad_()
    gradients = [torch.autograd.grad(y.sum(), h, retain_graph=True)[0] for y in model.head(h).unbind(1)]

    def summed(tensor):
        moved = case.sites(tensor.detach()) @ case.matrices.mT
        return (moved.mT @ moved).mean(0)

    return summed(h) / len(case.sites(h)), sum(map(summed, gradients)) / len(x)


def root(matrix):
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0).sqrt() @ vectors.T


def repeated(layer, kind):
    """Every value d_ρ times, descending."""
    parts = [values.repeat(layer.dims[label]) for label, values in getattr(layer, kind).items()]
    return torch.cat(parts).sort(descending=True).values


def assert_same_values(actual, expected, tolerance=1e-9):
    assert (list(actual.layers), actual.samples) == (list(expected.layers), expected.samples)
    for name, layer in expected.layers.items():
        assert actual.layers[name].sites == layer.sites
        for kind in ("balanced", "activations", "gradients"):
            found, wanted = (
                torch.cat(list(getattr(each, kind).values())) for each in (actual.layers[name], layer)
            )
            assert (found - wanted).abs().max() <= tolerance * wanted.max()
