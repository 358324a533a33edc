"""Every public way to hand data to gbias, each as a function from one tensor to the numbers that come of it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import gbias
from gbias import fourier, groups, linear, report, spaces, tn
from tests.cases import group_named

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]

NAN, SAME = "NaN", "same"
SCALES = ("1e-30", "1e30", "1e-30 in float64", "1e30 in float64", "1e4 in float16")
BROKEN = ("NaN", "inf")


def refusing(*cases, because):
    return dict.fromkeys(cases, because)


FINITE = refusing(*BROKEN, because="NaN or infinite")
SPREADING = dict.fromkeys(BROKEN, NAN)
REAL = {"complex": "must be real"}
NOT_EMPTY = {"empty": "one or more samples"}


@dataclass(frozen=True)
class Entry:
    """`call` maps `data` to tensors or numbers, and c·data to c^degree times those. None is no such law.

    `outcomes` has the message of each case that is refused, or NAN where the broken sample's result is not
    finite. Any other case gives the right value. With `is_rowwise`, each sample has a row of each result.
    With `is_on_device`, the tensors among them are on the device of the data.
    """

    call: Callable
    data: torch.Tensor
    degree: int | None
    outcomes: Mapping[str, str] = field(default_factory=dict)
    is_rowwise: bool = True
    is_on_device: bool = True

    def __call__(self, x):
        results = self.call(x)
        return list(results) if isinstance(results, list | tuple) else [results]


def whole(*shape, seed=0):
    """Small whole numbers, which every dtype holds exactly."""
    return torch.from_numpy(np.random.default_rng(seed).integers(-4, 5, shape)).double()


def like(x):
    """For a model that suits x: an array, integers and complex numbers meet a usual one."""
    if not isinstance(x, torch.Tensor):
        return {"dtype": torch.float32, "device": "cpu"}
    return {"dtype": x.dtype if x.is_floating_point() else torch.float32, "device": x.device}


def fitted(model, x):
    """A copy on x's device, whose weights are quarters, so that half precision rounds none of them."""
    model = copy.deepcopy(model)
    for seed, weight in enumerate(model.parameters()):
        weight.data = whole(*weight.shape, seed=seed + 1) / 4
    return model.to(**like(x))


def other(x, *shape):
    return whole(*shape, seed=9).to(**like(x))


D4, Q8 = groups.dihedral(4), groups.quaternion()
TURNS = groups.cyclic(4).irreps[1].matrices()[:, 0, 0]
TURNS = torch.stack([TURNS.real, -TURNS.imag, TURNS.imag, TURNS.real], 1).view(4, 2, 2).round()
AXES = torch.tensor([[0.0, 1, 0, 0, 0, 1, 1, 0, 0], [0, -1, 0, 1, 0, 0, 0, 0, 1]]).double().view(2, 3, 3)
LABELS = [0, 1, 1]
SIGNALS = {
    **{name: group_named(name) for name in ("C7", "D9", "Q8", "S4", "C3 x C4 x D4", "C7 : C3")},
    "shuffled": group_named("shuffled C2 x C6"),
    "band": D4.limited_to("A2", "E1"),
    **{name: getattr(groups, name)(2) for name in ("so2", "o2", "so3", "o3", "su2")},
}
SPHERE = spaces.sphere(2)
SPACES = {
    **{name: (group, group.grid_shape) for name, group in SIGNALS.items()},
    "p4m": ("p4m", (2, 4, 4)),
    "turns": (spaces.image("D4"), (5, 5)),
    "vectors": (spaces.vector_field("p4"), (2, 4, 4)),
    "disc": (spaces.disc("O(2)"), (6, 6)),
    "sphere": (SPHERE, SPHERE.grid_shape),
    "wind": (spaces.vector_field(SPHERE), (3, *SPHERE.grid_shape)),
    "irreps": ("2x0e + 3x1o", (11,)),
    "cloud": (spaces.point_cloud("SO(2)"), (5, 2)),
    "matrices": (spaces.from_matrices("C4", TURNS), (2, 2)),
}
SOME_SPACES = {name: SPACES[name] for name in ("C7", "C3 x C4 x D4", "so3", "p4m", "irreps")}

ENTRIES = {}


def add(name, call, data, degree, *outcomes, **options):
    """`name` is the public name, and after a space what tells its entries apart."""
    ENTRIES[name] = Entry(call, data, degree, {k: v for part in outcomes for k, v in part.items()}, **options)


def norms(spectrum):
    return [spectrum.norm(2), spectrum.norm(1), spectrum.real_norm(1), *spectrum.singular_values.values()]


def shares(spectrum):
    return [spectrum.effective_rank(1), spectrum.rank(), spectrum.energy(), spectrum.beyond_band]


def flat(coefficients):
    return torch.cat([stack.flatten(-3) for stack in coefficients.stacks], -1)


def add_spectra_and_transforms():
    for name, (space, shape) in SPACES.items():
        x = whole(3, *shape)
        add(f"spectrum {name}", lambda x, s=space: norms(gbias.spectrum(x, s)), x, 1, FINITE, NOT_EMPTY)
    for name, (space, shape) in SOME_SPACES.items():
        x = whole(3, *shape)
        add(f"spectrum shares {name}", lambda x, s=space: shares(gbias.spectrum(x, s)), x, 0, FINITE, NOT_EMPTY)
        add(f"project {name}", lambda x, s=space: gbias.project(x, s, rank=3), x, 1, FINITE, NOT_EMPTY)
        add(
            f"schatten_penalty {name}",
            lambda x, s=space: gbias.schatten_penalty(x, s),
            x,
            1,
            SPREADING,
            NOT_EMPTY,
        )
    add("project irreps=", lambda x: gbias.project(x, "C8", irreps=[1, -1]), whole(3, 8), 1, FINITE, NOT_EMPTY)
    for name, group in SIGNALS.items():
        x = whole(3, *group.grid_shape)
        add(f"fourier.transform {name}", lambda x, g=group: flat(fourier.transform(x, g)), x, 1, SPREADING)
        add(
            f"fourier.inverse {name}",
            lambda x, g=group: fourier.inverse(fourier.transform(x, g)),
            x,
            1,
            SPREADING,
        )
        add(
            f"fourier.cross_correlate {name}",
            lambda x, g=group: fourier.cross_correlate(x, other(x, *g.grid_shape), g),
            x,
            1,
            SPREADING,
        )
    add("fourier.block_diagonal", lambda x: fourier.block_diagonal(x, Q8), whole(3, 8), 1, SPREADING)
    add(
        "fourier.Coefficients",
        lambda x: fourier.inverse(fourier.Coefficients(groups.cyclic(2), (x,))),
        whole(3, 2, 1, 1),
        1,
        SPREADING,
    )
    add(
        "fourier.from_blocks",
        lambda x: fourier.inverse(fourier.from_blocks({"E1": x}, D4)),
        whole(3, 2, 2),
        1,
        SPREADING,
        {"complex": "not the coefficients of a real signal"},
    )
    add("spaces.Sphere.transform", SPHERE.transform, whole(3, 6, 6), 1, SPREADING)
    add("spaces.Sphere.inverse", SPHERE.inverse, whole(3, 9), 1, SPREADING)
    add("spaces.Sphere.lift", lambda x: flat(SPHERE.lift(x)), whole(3, 6, 6), 1, SPREADING)


def add_groups():
    on_cpu = {"is_rowwise": False, "is_on_device": False}
    add(
        "groups.from_table",
        lambda x: groups.from_table(x).table(),
        groups.cyclic(2).table().double(),
        0,
        {"empty": "table is empty", "one": "must be square"},
        **on_cpu,
    )
    add(
        "groups.from_permutations",
        lambda x: groups.from_permutations(x).table(),
        torch.eye(2).double(),
        None,
        {"empty": "no generators"},
        refusing(*SCALES, *BROKEN, "complex", because="not a permutation"),
        **on_cpu,
    )
    add(
        "groups.semidirect_product",
        lambda x: groups.semidirect_product("C2^2", "C2", x).table(),
        torch.eye(2).double().flip(0)[None],
        None,
        {"empty": "action has 0 maps"},
        refusing(*BROKEN, "complex", "1e30", "1e30 in float64", because="whole numbers"),
        refusing("1e-30", "1e-30 in float64", "1e4 in float16", because="not a homomorphism"),
        **on_cpu,
    )
    add(
        "groups.SampledGroup.limited_to",
        lambda x: len(groups.so3(3).limited_to(x).irreps),
        torch.tensor([1.0, 0]).double(),
        None,
        {"empty": "at least one irrep"},
        refusing(*SCALES, *BROKEN, "complex", because="has no irrep"),
        **on_cpu,
    )
    add(
        "spaces.from_matrices",
        lambda x: gbias.spectrum([[1, 2]], spaces.from_matrices("C2", x)).norm(1),
        torch.stack([torch.eye(2), torch.eye(2).flip(0)]).double(),
        None,
        refusing("empty", "one", because="Wrong shape"),
        REAL,
        FINITE,
        refusing(*SCALES, because="not orthogonal"),
        **on_cpu,
    )
    wrong = refusing(*SCALES, because="not a rotation") | FINITE
    for method in ("matrices", "character"):
        add(
            f"groups.Irrep.{method} finite",
            getattr(Q8.irreps[-1], method),
            torch.tensor([1.0, 0]).double(),
            None,
            refusing(*SCALES, *BROKEN, "complex", "bool", because="must be indices"),
            is_on_device=False,
        )
        for name, data in (("so3", AXES), ("o3", AXES), ("so2", TURNS), ("o2", TURNS), ("su2", TURNS)):
            add(
                f"groups.Irrep.{method} {name}",
                getattr(SIGNALS[name].irreps[-1], method),
                data,
                None,
                wrong,
                refusing("bool", "uint8", because="not a rotation"),
                {"complex": "not a rotation" if name == "su2" else "real matrices"},
            )
    for name, others in (("so2", ()), ("so3", (0.5, 1)), ("su2", (0, 1))):
        add(
            f"groups.LieGroup.from_angles {name}",
            lambda x, g=SIGNALS[name], others=others: g.from_angles(x, *others),
            whole(3),
            None,
            refusing(*BROKEN, "complex", because="real and finite"),
        )


def trained(x, y=LABELS, **options):
    model = fitted(linear.GCNN(D4, 2, seed=0, device="cpu", **options), x)
    history = linear.train(model, x, y[: len(x)], 5, progress=False, every=5)
    return [history.fourier_norm, history.real_norm]


def solved(x, y=LABELS, depth=1):
    solution = linear.solve("C4", x, y[: len(x)], depth, restarts=2)
    return [
        1 / solution.norm,
        1 / solution.lower_bound,
        1 / solution.model.linearization().double().abs().max(),
    ]


@cache
def optimum():
    return linear.solve("C4", whole(3, 4), LABELS).model


def certified(x, y=LABELS):
    certificate = linear.certify(copy.deepcopy(optimum()).to(like(x)["device"]), x, y[: len(x)])
    return [certificate.residual + 1, certificate.norm * certificate.margin, certificate.balance]


def compressed(x):
    return linear.compress(fitted(linear.GCNN(D4, 2, seed=0, device="cpu"), x), x, LABELS[: len(x)]).accuracy


def add_linear():
    networks = {
        "GCNN.{}": linear.GCNN(Q8, seed=0),
        "GCNN.{} relu": linear.GCNN(D4, relu=True, pooling=True, support=[0, 1], seed=0),
        "GCNN.{} so3": linear.GCNN(SIGNALS["so3"], 2, classes=3, seed=0),
        "GCNN.{} cyclic": linear.CNN(D4, seed=0),
        "FullyConnected.{}": linear.FullyConnected(D4, 2, relu=True, seed=0),
    }
    for name, model in networks.items():
        for method in ("forward", "features"):
            add(
                f"linear.{name.format(method)}",
                lambda x, m=model, f=method: getattr(fitted(m, x), f)(x),
                whole(3, *model.group.grid_shape),
                1,
                REAL,
                SPREADING,
            )
    add(
        "linear.compress model",
        lambda x: linear.compress(fitted(networks["GCNN.{}"], x)).model(x),
        whole(3, 8),
        1,
        REAL,
        SPREADING,
    )
    task = {"empty": "Wrong shape", "one": "two classes"} | REAL | FINITE
    whole_task = {"is_rowwise": False, "is_on_device": False}
    add("linear.train", trained, whole(3, 8), None, task, **whole_task)
    add("linear.solve", solved, whole(3, 4), 1, task, **whole_task)
    add("linear.solve depth 2", lambda x: solved(x, depth=2), whole(3, 4), 1, task, **whole_task)
    add("linear.certify", certified, whole(3, 4), 0, task, **whole_task)
    add("linear.compress", compressed, whole(3, 8), 0, task, **whole_task)
    add(
        "linear.certify labels",
        lambda y: certified(whole(3, 4), y),
        torch.tensor(LABELS).double(),
        0,
        refusing("empty", "one", because="one label a sample"),
        refusing(*BROKEN, because="two classes"),
        REAL,
        **whole_task,
    )
    for name in ("GCNN", "CNN"):
        add(
            f"linear.{name} support",
            lambda x, name=name: list(getattr(linear, name)(D4, support=x, seed=0, device="cpu").support),
            torch.tensor([1.0, 0]).double(),
            None,
            refusing("empty", "complex", *SCALES, *BROKEN, because="must list indices"),
            **whole_task,
        )
    add("linear.data_tensor", lambda x: linear.data_tensor(x, D4, 2), whole(3, 8), 1, SPREADING)
    add(
        "linear.uncertainty",
        lambda x: linear.uncertainty(x, D4).product,
        whole(3, 8),
        0,
        FINITE,
        NOT_EMPTY,
    )


def learnt_templates(x):
    layer = fitted(tn.Layer("C4", templates=2, seed=0, device="cpu"), x)
    tn.learn_templates(layer, x, seed=0)
    return layer.nodes[0].templates


def frames(x):
    """Each patch, and then that patch rolled."""
    return x[:, [[0, 1, 2], [2, 0, 1]]] if isinstance(x, np.ndarray) else torch.stack([x, x.roll(1, 1)], 1)


def add_transformation_networks():
    turns = spaces.image("C4")
    network = tn.Network(tn.Layer(turns, 2, 2, seed=0), tn.Layer(turns, 2, 3, in_channels=2, seed=0))
    modules = {
        "Node.forward": (tn.Node(D4, templates=2), (8,), 1),
        "Node.forward fft": (tn.Node("p4m", 6, 2, pooling="mean_relu"), (6, 6), 1),
        "Node.forward long": (tn.Node("C300", templates=2, activation="none"), (300,), 1),
        "Node.forward blocks": (tn.Node("0e + 1o", pooling="mean", activation="leaky"), (4,), 1),
        "Node.forward moment": (tn.Node(D4, pooling="moment"), (8,), 2),
        "Node.forward smooth": (tn.Node(D4, pooling="log_sum_exp", activation="none"), (8,), None),
        "Layer.forward": (network.layers[0], (4, 4), 1),
        "Network.forward": (network, (4, 4), 1),
    }
    for name, (module, shape, degree) in modules.items():
        add(f"tn.{name}", lambda x, m=module: fitted(m, x)(x), whole(3, *shape), degree, REAL, SPREADING)
    add(
        "tn.Network.random_transformation",
        lambda x: fitted(network, x).random_transformation(seed=0)(x),
        whole(3, 4, 4),
        1,
        REAL,
        SPREADING,
    )
    add("tn.FractionalPower.forward", tn.FractionalPower(), whole(3, 4), None, REAL, SPREADING)
    add("tn.Radial.forward", tn.Radial(), whole(3, 4), None, SPREADING)
    add("tn.Radial.forward unit", tn.Radial(unit=True), whole(3, 4), 0, SPREADING)
    for name in ("Node", "Layer"):
        add(
            f"tn.{name} templates",
            lambda x, name=name: next(getattr(tn, name)("C4", templates=x, **like(x)).parameters()),
            whole(3, 4),
            1,
            REAL,
            FINITE,
            {"empty": "Wrong shape"},
        )
    data = REAL | FINITE
    together = {"is_rowwise": False}
    add(
        "tn.check_conditions",
        lambda x: [
            1 + getattr(tn.check_conditions("leaky", "0e + 1o", x), e) for e in ("unitarity", "stability")
        ][1:],
        whole(3, 4),
        0,
        data,
        {"empty": "batch of samples"},
        **together,
    )
    add(
        "tn.induced_action",
        lambda x: tn.induced_action("relu", "C4", x),
        whole(6, 4),
        0,
        data,
        {"empty": "batch of samples"},
        **together,
    )
    add(
        "tn.learn_templates",
        learnt_templates,
        whole(5, 4),
        0,
        data,
        refusing("empty", "one", because="distinct patches"),
        **together,
    )
    few = {"empty": "Expected .* frames", "one": "Too few pairs"}
    add(
        "tn.learn_group",
        lambda x: tn.learn_group(frames(x)).matrices,
        whole(12, 3),
        0,
        data,
        few,
        is_on_device=False,
        **together,
    )
    add(
        "tn.learn_layer",
        lambda x: tn.learn_layer(frames(x)[:, :, None], 2, seed=0, device=like(x)["device"]).nodes[0].templates,
        whole(12, 3),
        0,
        data,
        few,
        **together,
    )


MLP = nn.Sequential(nn.Linear(8, 6, bias=False), nn.LeakyReLU(0.5), nn.Linear(6, 1, bias=False))


def figures(result):
    return [result.norm, result.effective_rank, result.layers["0"].norm]


def analysed(x):
    return figures(gbias.analyze(fitted(MLP, x), x, D4, layers={"0": "D3"}))


def recorded(x, is_fixed):
    model = fitted(MLP, x)
    with gbias.attach(model, D4, layers={"0": "D3"}, inputs=x if is_fixed else None) as probe:
        probe.record(None if is_fixed else x)
    return figures(probe.history[-1])


def ablated(x):
    result = gbias.ablate(fitted(MLP, x), x, lambda y: y.abs(), D4, rank=2)
    return [result.full, result.kept, result.removed]


def add_models():
    inputs = NOT_EMPTY | refusing("int64", "uint8", "bool", "complex", because="real floating point")
    x = whole(3, 8)
    add("analyze", analysed, x, 0, inputs, SPREADING)
    add("attach", lambda x: recorded(x, True), x, 0, inputs, SPREADING, is_on_device=False)
    add("Probe.record", lambda x: recorded(x, False), x, 0, inputs, SPREADING, is_on_device=False)
    add(
        "linearization_penalty",
        lambda x: gbias.linearization_penalty(fitted(MLP, x), x, D4),
        x,
        0,
        inputs,
        SPREADING,
    )
    add("ablate", ablated, x, 1, inputs, FINITE, is_rowwise=False)
    few = refusing("empty", "one", because="two samples or more")
    for name, transform in (("", D4), ("tn.", "2x0e + 2x1o")):
        add(
            f"{name}invariance_error",
            lambda x, t=transform: gbias.invariance_error(lambda x: x[:, 1:4], x, t, elements=8),
            x,
            0,
            few,
            FINITE,
            is_rowwise=False,
        )


@cache
def axes():
    return Figure().add_subplot()


def blocks_drawn(x):
    ax = Figure().add_subplot()
    return report.plot_blocks(x, D4, ax=ax).collections[0].get_array().filled(0).astype(float)


def uncertainty_drawn(x):
    return report.plot_uncertainty(x, D4, ax=axes()).lines[-1].get_xydata()


def add_plots():
    add(
        "report.plot_blocks",
        blocks_drawn,
        whole(1, 8),
        1,
        FINITE,
        {"empty": "Expected one signal"},
        is_rowwise=False,
    )
    add("report.plot_uncertainty", uncertainty_drawn, whole(3, 8), 0, FINITE, NOT_EMPTY)


add_spectra_and_transforms()
add_groups()
add_linear()
add_transformation_networks()
add_models()
add_plots()
