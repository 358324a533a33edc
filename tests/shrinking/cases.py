"""Models by their width, which between them have every layer that has a rule."""

import torch
from e3nn import nn as e3
from e3nn import o3
from e3nn.nn.models import gate_points_2101
from e3nn.nn.models.v2106.gate_points_message_passing import MessagePassing
from escnn import group, gspaces
from escnn import nn as enn
from torch import nn


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.inner = enn.SequentialModule(*layers) if hasattr(layers[0], "in_type") else nn.Sequential(*layers)

    def forward(self, x):
        return x + self.inner(x)


class Steerable(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        y = self.layers(self.layers[0].in_type(x)).tensor
        return y.flatten(2).mean(2) if y.ndim > 2 else y


class Branches(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.left, self.right, self.head = nn.Conv1d(3, n, 3), nn.Conv1d(3, n, 3), nn.Linear(2 * n, 3)

    def forward(self, x):
        return self.head(torch.cat([self.left(x).relu(), self.right(x).tanh()], dim=1).transpose(1, 2).amax(1))


def around(middle, gspace=None, outputs=3):
    """A convolution into the layers, and one out of them."""
    gspace = gspace or middle[0].in_type.gspace
    last = middle[-1].out_type
    scalars, result = (
        gspace.type(*3 * [gspace.trivial_repr]),
        last.gspace.type(*outputs * [last.gspace.trivial_repr]),
    )
    if not gspace.dimensionality:
        return Steerable(
            enn.Linear(gspace.type(*3 * [gspace.regular_repr]), middle[0].in_type),
            *middle,
            enn.Linear(last, result),
        )
    conv = enn.R2Conv if gspace.dimensionality == 2 else enn.R3Conv
    return Steerable(conv(scalars, middle[0].in_type, 3, padding=1), *middle, conv(last, result, 3, padding=1))


C4, D4 = gspaces.rot2dOnR2(4), gspaces.flipRot2dOnR2(4)
CIRCLE = gspaces.rot2dOnR2(-1, maximum_frequency=2)


def regular(n):
    t = C4.type(*n * [C4.regular_repr])
    block = Residual(enn.R2Conv(t, t, 3, padding=1, bias=False), enn.ELU(t), enn.R2Conv(t, t, 3, padding=1))
    pools = enn.PointwiseMaxPool(t, 2), enn.PointwiseAvgPoolAntialiased(t, 0.6, 1), enn.FieldDropout(t, 0.1)
    return around([enn.InnerBatchNorm(t), enn.ReLU(t, inplace=True), block, *pools, enn.GroupPooling(t)])


def quotient(n):
    t = C4.type(*n * [C4.quotient_repr(2), C4.trivial_repr])
    inner = enn.R2Conv(t, t, 3, padding=1, padding_mode="circular", frequencies_cutoff=1.0)
    return around([enn.IIDBatchNorm2d(t), enn.LeakyReLU(t), inner, enn.InnerBatchNorm(t), enn.ReLU(t)])


def restricted(n):
    t = D4.type(*n * [D4.regular_repr])
    restriction = enn.RestrictionModule(t, (None, 4))
    apart = enn.DisentangleModule(restriction.out_type)
    return around([enn.ReLU(t), restriction, apart, enn.InnerBatchNorm(apart.out_type)])


def gated(n):
    scalar, vector = CIRCLE.trivial_repr, CIRCLE.irrep(1)
    gate = enn.GatedNonLinearity1(CIRCLE.type(*n * [scalar], *n * [vector]))
    both = CIRCLE.type(*n * [scalar]) + gate.in_type
    parts = [(enn.ELU(CIRCLE.type(*n * [scalar])), "plain"), (gate, "gated")]
    return around(
        [enn.GNormBatchNorm(both), enn.MultipleModule(both, n * ["plain"] + 2 * n * ["gated"], parts)]
    )


def gated_apart(n):
    gates, vectors = CIRCLE.type(*n * [CIRCLE.trivial_repr]), CIRCLE.type(*n * [CIRCLE.irrep(1)])
    gate = enn.GatedNonLinearity2((gates, vectors))

    class Apart(enn.EquivariantModule):
        def __init__(self):
            super().__init__()
            self.in_type, self.out_type, self.gate = gates + vectors, vectors, gate
            self.branches = enn.BranchingModule(self.in_type, n * ["gates"] + n * ["fields"])

        def forward(self, x):
            parts = self.branches(x)
            return self.gate(parts["gates"], parts["fields"])

        def evaluate_output_shape(self, shape):
            return shape

    return around([Apart()])


def norms(n):
    t = CIRCLE.type(*n * [CIRCLE.irrep(1)])
    return around(
        [enn.NormBatchNorm(t), enn.NormNonLinearity(t, "n_softplus"), enn.NormMaxPool(t, 2), enn.NormPool(t)]
    )


def fourier(n):
    return around([enn.FourierELU(CIRCLE, n, CIRCLE.fibergroup.bl_irreps(1), N=8)])


def volume(n):
    space = gspaces.rot2dOnR3(2)
    return around([enn.ReLU(space.type(*n * [space.regular_repr]))])


def no_base(n):
    space = gspaces.no_base_space(group.cyclic_group(3))
    return around([enn.ReLU(space.type(*n * [space.regular_repr]))])


def gate_of(n):
    return e3.Gate(f"{n}x0e", [torch.tanh], f"{2 * n}x0e", [torch.sigmoid], f"{n}x1o + {n}x2e")


IRREPS = o3.Irreps("8x0e + 8x1o + 8x2e")


def e3nn_gate(n):
    gate = gate_of(n)
    first = o3.Linear(IRREPS, gate.irreps_in, biases=True)
    return nn.Sequential(first, gate, e3.BatchNorm(gate.irreps_out), o3.Linear(gate.irreps_out, IRREPS))


def e3nn_norm(n):
    hidden = o3.Irreps(f"{n}x0e + {n}x1o")
    activation = e3.NormActivation(hidden, torch.sigmoid, bias=True)
    scalars = e3.Activation(hidden, [torch.tanh, None])
    return nn.Sequential(
        o3.Linear(IRREPS, hidden), activation, scalars, e3.Dropout(hidden, 0.1), o3.Linear(hidden, IRREPS)
    )


class Square(nn.Module):
    def __init__(self, n):
        super().__init__()
        hidden = f"{n}x0e + {n}x1o"
        self.first, self.product = (
            o3.Linear(IRREPS, hidden),
            o3.FullyConnectedTensorProduct(hidden, hidden, IRREPS),
        )

    def forward(self, x):
        x = self.first(x)
        return self.product(x, x)


def tensor_square(n):
    return nn.Sequential(o3.Linear(IRREPS, f"{n}x0e + {n}x1o"), o3.TensorSquare(f"{n}x0e + {n}x1o", IRREPS))


class Graph(nn.Module):
    irreps_edge = o3.Irreps("0e + 1o")

    def forward(self, pos, x, batch):
        source, target = ((batch[:, None] == batch) & ~torch.eye(len(pos), dtype=bool)).nonzero().T
        vectors = pos[source] - pos[target]
        harmonics = o3.spherical_harmonics(self.irreps_edge, vectors, True)
        lengths = (vectors.norm(dim=1, keepdim=True) * torch.arange(1, 7)).cos()
        y = self.messages(x, source, target, harmonics, lengths)
        return y.new_zeros(int(batch.max()) + 1, y.shape[1]).index_add(0, batch, y)


class Passing(Graph):
    def __init__(self, n, hidden=None, radial=None):
        super().__init__()
        hidden = hidden or [f"{n}x0e + {n}x1o"]
        self.net = MessagePassing(["8x0e", *hidden, "4x0e"], "0e", self.irreps_edge, [6, radial or n], 3.0)
        for name, weight in self.net.named_parameters():
            if "alpha" in name:  # It starts at zero, which switches the convolution off.
                nn.init.normal_(weight)

    def messages(self, x, *edges):
        return self.net(x, x.new_ones(len(x), 1), *edges)


class Radial(Graph):
    """A full tensor product whose weights come from a radial network."""

    def __init__(self, n):
        super().__init__()
        hidden = f"{n}x0e + {n}x1o"
        self.first, self.act = o3.Linear("8x0e", f"{n}x0e"), e3.Activation(f"{n}x0e", [torch.tanh])
        self.product = o3.FullyConnectedTensorProduct(f"{n}x0e", self.irreps_edge, hidden, shared_weights=False)
        self.radial = e3.FullyConnectedNet([6, n, self.product.weight_numel], torch.tanh)
        self.norm, self.last = o3.Norm(hidden), nn.Linear(2 * n, 4)

    def messages(self, x, source, target, harmonics, lengths):
        sent = self.product(self.act(self.first(x))[source], harmonics, self.radial(lengths))
        return self.last(self.norm(sent.new_zeros(len(x), sent.shape[1]).index_add(0, target, sent)))


def network(n):
    hidden = f"{n}x0e + {n}x1o"
    return gate_points_2101.Network("8x0e", hidden, "4x0e", None, "0e + 1o", 1, 4.0, 6, 1, n, 3.0, 4.0)


def graphs(count=120):
    batch = torch.arange(count).repeat_interleave(4)
    return {"pos": torch.randn(len(batch), 3), "x": torch.randn(len(batch), 8), "batch": batch}


def images(*shape):
    return lambda: torch.randn(150, *shape)


CASES = {
    "dense": (
        lambda n: nn.Sequential(nn.Linear(9, n), nn.BatchNorm1d(n), nn.GELU(), nn.Linear(n, 5)),
        images(9),
    ),
    "layer norm": (
        lambda n: nn.Sequential(nn.Linear(9, n), nn.LayerNorm(n), nn.ReLU(), nn.Linear(n, 5)),
        images(3, 9),
    ),
    "convolutions": (
        lambda n: nn.Sequential(
            *(
                nn.Conv2d(3, n, 3, padding="same", padding_mode="reflect"),
                nn.InstanceNorm2d(n, affine=True),
                nn.PReLU(n),
            ),
            Residual(nn.Conv2d(n, n, 3, padding=2, dilation=2), nn.ReLU(True), nn.Conv2d(n, n, 1)),
            *(nn.Conv2d(n, n, 3, groups=n), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4 * n, 3)),
        ),
        images(3, 6, 6),
    ),
    "group norm": (
        lambda n: nn.Sequential(
            nn.Conv3d(3, 2 * n, 2, stride=2), nn.GroupNorm(2, 2 * n), nn.ReLU(), nn.Conv3d(2 * n, 3, 1)
        ),
        images(3, 4, 4, 4),
    ),
    "embedding": (
        lambda n: nn.Sequential(nn.Embedding(30, n), nn.Linear(n, 5)),
        lambda: torch.randint(30, (150, 2)),
    ),
    "branches": (Branches, images(3, 8)),
    **{
        f.__name__: (f, images(3, 6, 6))
        for f in (regular, quotient, restricted, gated, gated_apart, norms, fourier)
    },
    "volume": (volume, images(3, 3, 3, 3)),
    "no base": (no_base, images(9)),
    **{f.__name__: (f, images(IRREPS.dim)) for f in (e3nn_gate, e3nn_norm, Square, tensor_square)},
    **{f.__name__: (f, graphs) for f in (Passing, Radial, network)},
}
