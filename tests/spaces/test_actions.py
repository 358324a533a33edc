"""One set of laws for `split`, `merge` and `act` in every space. Where it can, a case moves x by itself too."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import pytest
import torch

import gbias
from gbias import groups, spaces, tn
from tests.cases import group_named, random_action
from tests.reference import POINT_ORBITS, assert_close, left_translates


@dataclass
class Case:
    """`moved(group, element, x)` is g·x. `weights` are those of the inner product."""

    space: object
    shape: tuple
    moved: Callable | None = None
    weights: torch.Tensor | float = 1.0


def signals(name):
    group = group_named(name)
    return Case(group, (2, group.order), lambda group, g, x: left_translates(x, group)[g])


def on_lie_group(group, side="left"):
    def moved(group, g, x):
        points = g.mH @ group.grid() if side == "left" else group.grid() @ g
        pairs = zip(group.irreps, gbias.fourier.transform(x, group), strict=True)
        parts = (r.dim * block.flatten(-2) @ r.matrices(points).reshape(-1, r.dim**2).mH for r, block in pairs)
        return as_kind_of(x, sum(parts).reshape(x.shape))

    return Case(spaces.regular(group, side), group.grid_shape, moved, group.weights())


def as_kind_of(x, y):
    return y if x.is_complex() else y.real


def on_image(name, grid, vectors=False):
    """With translations, an element turns about cell 0 and then shifts."""

    def moved(group, g, x):
        turn, cell = divmod(g, math.prod(grid)) if name[0] in "pc" else (g, 0)
        turned = POINT_ORBITS[{"C4": "p4", "D4": "p4m"}.get(name, name)]
        y = turned(x)[turn]
        if vectors:  # The field of the cells' own positions is invariant.
            cells = torch.cartesian_prod(*(torch.arange(n) - (n - 1) / 2 for n in grid)).T.double()
            mixing = cells @ turned(cells.view(2, *grid))[turn].flatten(1).pinverse()
            y = torch.einsum("ij,...jhw->...ihw", mixing.to(x), y)
        origin = turned(torch.arange(math.prod(grid)).view(grid))[turn].eq(0).nonzero()[0] * (name[0] in "pc")
        return y.roll((cell // grid[1] - int(origin[0]), cell % grid[1] - int(origin[1])), (-2, -1))

    return Case(spaces.vector_field(spaces.image(name)) if vectors else spaces.image(name), (2, *grid), moved)


def under_matrices():
    group = group_named("C7 : C3")
    matrices = random_action(group, [1, 3, 3, 0])
    return Case(
        spaces.from_matrices(group, matrices), (3, matrices.shape[-1]), lambda _, g, x: x @ matrices[g].T.to(x)
    )


def on_sphere(vectors=False):
    sphere = spaces.sphere(2, grid_shape=(8, 8), quadrature="gauss-legendre")

    def monomials(points):
        affine = torch.nn.functional.pad(points, (0, 1), value=1).flatten(0, 1)
        return (affine[:, :, None] * affine[:, None]).flatten(1)

    def moved(_, g, x):
        resampling = monomials(sphere.points() @ g) @ monomials(sphere.points()).pinverse(1e-10)
        return (x.flatten(-2) @ resampling.T.to(x)).view(x.shape)

    if vectors:
        return Case(spaces.vector_field(sphere), (3, 8, 8), weights=sphere.weights())
    return Case(sphere, (2, 8, 8), moved, sphere.weights())


def on_tiles(name):
    def moved(group, g, x):
        tiles = x.unflatten(-1, (2, 3)).movedim(-2, -3)
        return on_image(name, (3, 3)).moved(group, g, tiles).movedim(-3, -2).flatten(-2)

    layer = tn.Layer(spaces.image(name), 3, dtype=torch.float64)
    return Case(gbias.analyze(layer, torch.randn(1, 1, 3, 6).double(), output=0).space, (1, 3, 6), moved)


def on_tokens(name, prefix):
    def moved(group, g, x):
        patches = on_image(name, (3, 3)).moved(group, g, x[:, prefix:].mT.unflatten(-1, (3, 3)))
        return torch.cat([x[:, :prefix], patches.flatten(-2).mT], dim=1)

    return Case(spaces.tokens(name, prefix), (prefix + 9, 2), moved)


def rearranged_sphere():
    plain = on_sphere()

    def moved(group, g, x):
        return plain.moved(group, g, x.movedim(-1, 1).contiguous()).movedim(1, -1)

    return Case(
        spaces.rearranged(plain.space, "b r s c -> b c r s"), (8, 8, 2), moved, plain.weights[..., None]
    )


def e3nn_irreps(text):
    from e3nn import o3

    return Case(o3.Irreps(text), (2, o3.Irreps(text).dim), lambda _, g, x: x @ wigner(text, g).T.to(x))


def wigner(text, g):
    from e3nn import o3

    torch.set_default_dtype(torch.float64)
    try:
        return o3.Irreps(text).D_from_matrix(g)
    finally:
        torch.set_default_dtype(torch.float32)


def escnn_fields(name, *arguments):
    from escnn import group, gspaces

    import gbias_escnn

    if name.endswith("_group"):
        gspace = gspaces.no_base_space(getattr(group, name)(*arguments))
    else:
        gspace = getattr(gspaces, name)(*arguments)
    source = gspace.fibergroup
    irreps = [source.irrep(*each.id) for each in source.irreps()[:3]]
    field_type = gspace.type(*irreps, irreps[1] + irreps[2], irreps[1])

    def moved(_, g, x):
        element = gbias_escnn.export_rotations(g, source) if source.continuous else source.elements[g]
        return x @ torch.from_numpy(field_type.representation(element).T).to(x)

    axes = gspace.dimensionality
    return Case(field_type, (field_type.size, *[3] * axes), None if axes else moved)


BUILDERS = {
    **{
        name: (signals, name) for name in ("C12", "D9", "Q8", "S4", "C3 x C4 x D4", "p4m on 4x4", "shuffled S4")
    },
    "band": (lambda: Case(groups.dihedral(4).limited_to("A2", "E1"), (8,), signals("D4").moved),),
    "right": (lambda: Case(spaces.regular(group_named("C7 : C3"), "right"), (21,), right_translate),),
    **{name: (on_lie_group, getattr(groups, name)(2)) for name in ("so2", "o2", "so3", "o3", "su2")},
    **{f"right {name}": (on_lie_group, getattr(groups, name)(1), "right") for name in ("so3", "su2")},
    **{name: (on_image, name, (4, 3)) for name in ("p1", "p2", "pm", "pmm")},
    **{name: (on_image, name, (4, 4)) for name in ("p4", "cm", "cmm", "p4m", "C4", "D4")},
    **{f"vectors {name}": (on_image, name, (3, 3), True) for name in ("p4", "p4m", "D4")},
    "matrices": (under_matrices,),
    **{
        f"cloud {name}": (Case, spaces.point_cloud(name), (4, int(name[-2])), lambda _, g, x: x @ g.T.to(x))
        for name in ("SO(2)", "O(2)", "SO(3)", "O(3)")
    },
    "irreps SO(3)": (Case, spaces.from_irreps("1o + 2x1e + 2e", "SO(3)"), (14,)),
    "sphere": (on_sphere,),
    "wind": (on_sphere, True),
    **{f"disc {name}": (Case, spaces.disc(name), (2, 7, 7)) for name in ("SO(2)", "O(2)", "C8")},
    "disc D4": (Case, spaces.disc("D4"), (6, 6), on_image("D4", (6, 6)).moved),
    "channels last": (lambda: Case(spaces.rearranged("p4m", "b h w c -> b c h w"), (4, 4, 2), channels_last),),
    "rearranged sphere": (rearranged_sphere,),
    **{f"tokens {name}": (on_tokens, name, 2) for name in ("D4", "p4m", "p1")},
    "tokens, no prefix": (on_tokens, "C4", 0),
    "ir_mul": (Case, spaces.from_irreps("2x0e + 3x1o + 2x2e", layout="ir_mul"), (2, 21)),
    "volume O": (Case, spaces.volume("O"), (2, 3, 3, 3)),
    "volume Oh": (Case, spaces.volume("Oh", translations=True), (2, 2, 2)),
    "vectors in a volume": (Case, spaces.vector_field(spaces.volume("Oh")), (3, 2, 2, 2)),
    "factors": (lambda: Case(group_named("D3 x D4"), (2, 6, 8), by_factors),),
    **{f"tiles {name}": (on_tiles, name) for name in ("D4", "p4")},
}
if find_spec("e3nn"):
    BUILDERS["e3nn"] = (e3nn_irreps, "2x0e + 1o + 0o + 2x2e + 1o")
if find_spec("escnn"):
    SOURCES = ["cyclic_group 5", "octa_group", "so2_group 2", "o2_group 2", "so3_group 2", "o3_group 2"]
    for name, *numbers in map(str.split, [*SOURCES, "flipRot2dOnR2 4", "rot2dOnR2 8", "octaOnR3"]):
        BUILDERS[f"escnn {name}"] = (escnn_fields, name, *map(int, numbers))

each_case = pytest.mark.parametrize("name", BUILDERS)
each_dtype = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])


def channels_last(group, g, x):
    return on_image("p4m", (4, 4)).moved(group, g, x.movedim(-1, 1)).movedim(1, -1)


def by_factors(group, g, x):
    return left_translates(x.flatten(-2), group)[g].view(x.shape)


def right_translate(group, g, x):
    return x[..., group.table()[:, g]]


@cache
def built(name):
    build, *arguments = BUILDERS[name]
    case = build(*arguments)
    return case, gbias.as_space(case.space).bind((2, *case.shape))


def in_band(name, dtype):
    case, action = built(name)
    noise = torch.randn(2, *case.shape, dtype=dtype)
    x = action.merge(action.split(noise), noise)
    if not any(kind in name for kind in ("band", "so", "o2", "o3", "su2", "sphere", "wind", "disc")):
        assert_close(x, noise)
    assert x.norm() > noise.norm() / 10
    return case, action, x


def pairs_and_products(group):
    if math.isinf(group.order):
        symbol = getattr(group, "symbol", group.name)
        a, b = groups.from_name(f"{symbol} up to degree 0").sample(8, seed=1).chunk(2)
        return list(zip(a, b, a @ b, strict=True))
    firsts = [*group.generators, *torch.randint(group.order, (3,)).tolist()]
    seconds = torch.randint(group.order, (len(firsts),)).tolist()
    return list(zip(firsts, seconds, group.table()[firsts, seconds].tolist(), strict=True))


@each_case
@each_dtype
def test_merge_inverts_split_and_lengths_are_kept(name, dtype):
    case, action, x = in_band(name, dtype)
    blocks = action.split(x)
    assert_close(action.merge(blocks, x), x)
    squares = sum(block.abs().square().sum((1, 2)) for block in blocks.values())
    assert_close(squares, (x.abs().square() * case.weights).flatten(1).sum(1))
    expected, mass = gbias.spectrum(x, action).singular_values, action.group.order
    for label, block in blocks.items():
        gain = ((1 if math.isinf(mass) else mass) / block.shape[1]) ** 0.5
        assert (torch.linalg.svdvals(block) * gain - expected[label]).abs().max() < 1e-9 * gain * x.norm()


@pytest.mark.slow
@each_case
@each_dtype
def test_act_is_the_groups_action_and_split_intertwines_it(name, dtype):
    case, action, x = in_band(name, dtype)
    irreps, before = {irrep.label: irrep for irrep in action.group.irreps}, action.split(x)
    for a, b, product in pairs_and_products(action.group):
        moved = action.act(a, x)
        assert_close(action.act(a, action.act(b, x)), action.act(product, x), 1e-7)
        if case.moved:
            assert_close(moved, case.moved(action.group, a, x), 1e-7)
        for label, block in action.split(moved).items():
            if hasattr(irreps[label], "matrices"):
                turned = irreps[label].matrices(a) @ before[label].to(torch.complex128)
                assert (block - turned).abs().max() < 1e-9 * x.norm()
            else:  # Whatever the matrix is, it is unitary and the same for every column.
                old, new = (part.transpose(0, 1).flatten(1) for part in (before[label], block))
                assert_close(new.mH @ new, old.mH @ old)


@pytest.mark.parametrize("name", ["p4m", "so3", "matrices", "tiles p4", "S4", "tokens p4m", "factors"])
def test_an_action_is_differentiable_and_pickles(name):
    _, action, x = in_band(name, torch.float64)
    g = pairs_and_products(action.group)[-1][0]
    assert_close(pickle.loads(pickle.dumps(action)).act(g, x), action.act(g, x))
    assert torch.autograd.gradcheck(
        lambda x: action.merge(action.split(action.act(g, x)), x), x.requires_grad_(), fast_mode=True
    )


def test_the_meter_moves_images_by_a_bound_action_as_by_its_space():
    x, action = torch.randn(4, 1, 4, 4), spaces.image("p4m").bind((1, 4, 4))
    assert gbias.invariance_error(torch.relu, x, action, output_transform=action) == 0


def test_missing_blocks_are_zero():
    action, x = spaces.regular("D4"), torch.randn(2, 8)
    assert_close(action.merge({"a1": action.split(x)["A1"]}, x), x.mean(1, True).expand(2, 8), 1e-6)


class Faulty(spaces.Action):
    group, shape, name = groups.cyclic(2), (2,), "a faulty space"

    def __init__(self, split=None):
        if split:
            vars(self)["split"] = split


D4, CLOUD, X = spaces.regular("D4"), spaces.point_cloud("SO(3)"), torch.ones(2, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D4.act(8, X), "index in group.elements.*below 8"),
        (lambda: D4.act(-1, X), "at least 0"),
        (lambda: D4.act(0.5, X), "whole number"),
        (lambda: D4.act([1, 2], X), "one number"),
        (lambda: D4.act(1, X[:, :7]), "Wrong shape"),
        (lambda: CLOUD.act(1, X[:, :3]), "are matrices"),
        (lambda: CLOUD.act(-torch.eye(3), X[:, :3]), "determinant"),
        (lambda: CLOUD.act(torch.eye(3)[None], X[:, :3]), "one matrix"),
        (lambda: D4.split(X[0]), r"x\[None\]"),
        (lambda: D4.merge([X], X), "dict by label"),
        (lambda: D4.merge({"E1": X}, X), r"expected \(2, 2, 2\)"),
        (lambda: D4.merge({"E7": X}, X), "no irrep 'E7'"),
        (lambda: spaces.image("D4").bind((1, 1, 1)).merge({"E1": X}, X[:1, :1, None]), "holds no E1"),
        (lambda: spaces.image("p4").bind(X), "such as x.shape"),
        (lambda: spaces.image("p4").bind((1, 0, 0)), "Wrong shape"),
        (lambda: spaces.disc("C8").bind((1, -4, 4)), "at least 0"),
        (lambda: spaces.regular("D4", "top"), "side must be"),
        (lambda: gbias.spectrum(X[:, :2], Faulty(lambda x: {"k=0": x})), r"\(batch, 1, columns\)"),
        (lambda: gbias.spectrum(X[:, :2], Faulty(lambda x: {"k=0": x.sum(-1)[:, None]})), "keep lengths"),
        (lambda: gbias.spectrum(X[:, :2], Faulty()), "write its split"),
        (lambda: spaces.grid([1, 2], lambda a: [[a]]), "exchange or reverse"),
        (lambda: spaces.grid([], lambda a: [[a]]), "exchange or reverse"),
        (lambda: spaces.grid([-1], lambda a: [[a]]), "form a group"),
        (lambda: spaces.grid([1, -1], lambda a: [[a]], [(lambda a: [[a]], [[1]])]), "each channel"),
        (lambda: spaces.grid([1, -1], lambda a: [[a]], [(lambda a: [[-a]], [[0]])]), "not a representation"),
        (lambda: groups.from_elements([1, 2], lambda a, b: a * b), "not its elements"),
        (lambda: groups.from_elements([0, 1, 2], lambda a, b: (b - a) % 3), "no identity"),
    ],
)
def test_what_is_wrong_is_named(call, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call()


def test_a_loaded_runs_space_refuses(tmp_path):
    model, x = torch.nn.Linear(3, 1), torch.randn(2, 3)
    with gbias.attach(model, space=CLOUD, inputs=x, every=1, path=tmp_path / "run.gbias"):
        model(x)
    space = gbias.load(tmp_path / "run.gbias")[0].space
    for call in (space.split, lambda x: space.merge({}, x), lambda x: space.act(torch.eye(3), x)):
        with pytest.raises(ValueError, match="only describes its space"):
            call(x)
