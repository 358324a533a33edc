"""The layouts of real models, each against the orbit that moving the data by hand gives."""

import itertools
import math
import pickle

import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import gbias
from gbias import fourier, groups, report, spaces
from tests.cases import Lambda
from tests.reference import POINT_ORBITS, assert_close, assert_matches_orbit, left_translates, with_shifts

D3_C4 = groups.direct_product(groups.dihedral(3), groups.cyclic(4))


def image_orbit(x, name):
    turned = torch.stack(POINT_ORBITS[{"D4": "p4m", "D2": "pmm"}.get(name, name)](x))
    return with_shifts(turned) if name[0] == "p" else turned


def token_orbit(x, name, prefix, grid):
    patches = image_orbit(x[prefix:].T.unflatten(1, grid), name).flatten(2).mT
    return torch.cat([x[:prefix].expand(len(patches), -1, -1), patches], dim=1)


def cube_orbit(x, has_mirrors):
    orbit = []
    for order, flips in itertools.product(
        itertools.permutations(range(3)), itertools.product((0, 1), repeat=3)
    ):
        swaps = sum(a > b for a, b in itertools.combinations(order, 2))
        if has_mirrors or (swaps + sum(flips)) % 2 == 0:
            orbit.append(x.permute(0, *(1 + a for a in order)).flip([1 + a for a in range(3) if flips[a]]))
    return torch.stack(orbit)


def set_orbit(x):
    return x[..., torch.tensor(list(itertools.permutations(range(x.shape[-1]))))].movedim(-2, 0)


def vector_orbit(x, start):
    """Of three vectors, as (3, 3) after `start` scalars, weighted by a quadrature of O(3)."""
    group = groups.o3(1)
    turned = (group.grid().flatten(0, -3) @ x[start:].view(3, -1)).flatten(1)
    return torch.cat([x[:start].expand(len(turned), -1), turned], 1) * group.weights().view(-1, 1).sqrt()


CASES = {
    "channels last": (
        spaces.rearranged("p4m", "b h w c -> b c h w"),
        (4, 4, 3),
        lambda x: image_orbit(x.movedim(-1, 0), "p4m").movedim(1, -1),
    ),
    "flat": (
        spaces.rearranged(spaces.image("D2"), "... (h w c) -> ... c h w", h=2, c=3),
        (24,),
        lambda x: image_orbit(x.view(2, 4, 3).movedim(-1, 0), "D2").movedim(1, -1).flatten(1),
    ),
    "tokens": (spaces.tokens("D4", prefix=1), (10, 4), lambda x: token_orbit(x, "D4", 1, (3, 3))),
    "registers": (spaces.tokens("p4m", prefix=3), (19, 2), lambda x: token_orbit(x, "p4m", 3, (4, 4))),
    "oblong": (spaces.tokens("p2", 1, grid=(2, 3)), (7, 2), lambda x: token_orbit(x, "p2", 1, (2, 3))),
    "ir_mul": (spaces.from_irreps("2x0e + 2x1o", layout="ir_mul"), (8,), lambda x: vector_orbit(x, 2)),
    "PaiNN": (
        spaces.rearranged(spaces.point_cloud(), "n d c -> n c d"),
        (3, 2),
        lambda x: vector_orbit(x.flatten(), 0).view(-1, 3, 2),
    ),
    "O": (spaces.volume("O"), (2, 3, 3, 3), lambda x: cube_orbit(x, False)),
    "Oh": (spaces.volume(" oh"), (1, 4, 4, 4), lambda x: cube_orbit(x, True)),
    "Pm-3m": (
        spaces.volume("Oh", translations=True),
        (1, 3, 3, 3),
        lambda x: with_shifts(cube_orbit(x, True), 3),
    ),
    "sets": (spaces.sets(), (2, 5), set_orbit),
    "points": (spaces.rearranged(spaces.sets(), "b n c -> b c n"), (4, 3), lambda x: set_orbit(x.T).mT),
    "factors": (D3_C4, (2, 6, 4), lambda x: left_translates(x.flatten(1), D3_C4).unflatten(-1, (6, 4))),
}
each_case = pytest.mark.parametrize("name", CASES)


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64)


@each_case
def test_the_spectrum_the_penalty_and_a_projection_are_the_orbit_matrixs(name):
    space, shape, orbit_of = CASES[name]
    x = noise(2, *shape)
    orbit = orbit_of(x[0])
    assert_matches_orbit(gbias.spectrum(x, space), orbit)
    assert_matches_orbit(gbias.spectrum(x, pickle.loads(pickle.dumps(space))), orbit)
    _, values, directions = torch.linalg.svd(orbit.flatten(1), full_matrices=False)
    assert_close(gbias.schatten_penalty(x, space)[0], values.sum())
    top = directions[values > values[0] * (1 - 1e-9)]
    assert_close(gbias.project(x, space, rank=1)[0].flatten(), x[0].flatten() @ top.T @ top)


@pytest.mark.slow
@each_case
def test_a_model_is_analysed_ablated_saved_and_drawn(name, tmp_path):
    space, shape, orbit_of = CASES[name]
    x, head = noise(3, *shape), nn.Linear(math.prod(shape), 1, bias=False).double()
    model, weight = nn.Sequential(Lambda(lambda x: 2 * x), nn.Flatten(), head), head.weight.detach().view(shape)
    with gbias.attach(model, space=space, layers={"0": space}, inputs=x, every=1, path=tmp_path / "run.gbias"):
        model(x)
    live, run = gbias.analyze(model, x, space, layers={"0": space}), gbias.load(tmp_path / "run.gbias")
    for result in (live, pickle.loads(pickle.dumps(live)), run[0]):
        assert_matches_orbit(result.spectrum, orbit_of(2 * weight))
        assert_matches_orbit(result.layers["0"].spectrum, orbit_of(weight))
        assert result.space.name in " ".join(str(result).split())
    drawn = report.plot_irreps(run, irreps=999, ax=Figure().add_subplot()).collections[0].get_array()
    assert_close(drawn.max(), live.spectrum.energy()[0].max(), 1e-6)
    report.write_page([run], tmp_path / "page.html")
    orbit, trivial = orbit_of(x[0]), live.group.irreps[0].label
    if live.group.order < math.inf:
        ablation = gbias.ablate(model, x[:1], torch.sum, space, irreps=trivial, layer="0")
        assert ablation.kept == pytest.approx(model(orbit).mean().item(), 1e-9)


@pytest.mark.slow
@each_case
def test_the_meter_moves_an_input_and_an_output(name):
    space, shape, _ = CASES[name]
    x, scale = noise(4, *shape), noise(*shape)

    def equivariant(x):
        return x * x.flatten(1).norm(dim=1).view(-1, *[1] * len(shape))

    assert gbias.invariance_error(equivariant, x, space, output_transform=space) < 1e-12
    assert gbias.invariance_error(lambda x: x * scale, x, space, output_transform=space) > 0.3
    assert (
        gbias.invariance_error(lambda x: x.flatten(1).norm(dim=1), x, space, output_transform="invariant")
        < 1e-12
    )
    assert gbias.invariance_error(lambda x: x, x, space, output_transform="invariant") > 0.3


def embedded(x):
    """Patches of 2x2 pixels as (batch, rows, columns, width)."""
    return nn.functional.avg_pool2d(x, 2).tanh().movedim(1, -1)


def as_tokens(x):
    patches = embedded(x).flatten(1, 2)
    return torch.cat([patches.mean(1, keepdim=True), patches], dim=1)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    ("model", "space"),
    [
        (as_tokens, spaces.tokens("D4", prefix=1)),
        (embedded, spaces.rearranged(spaces.image("D4"), "b h w c -> b c h w")),
    ],
)
def test_an_image_is_matched_with_an_output_on_a_coarser_grid(model, space, is_last):
    x, source = noise(4, 3, 6, 6), spaces.image("D4")
    run = model
    if is_last:
        x, source, run = (
            x.movedim(1, -1),
            spaces.rearranged(source, "b h w c -> b c h w"),
            lambda x: model(x.movedim(-1, 1)),
        )
    assert gbias.invariance_error(run, x, source, output_transform=space) < 1e-12
    assert gbias.invariance_error(lambda x: run(x).flip(1), x, source, output_transform=space) > 0.5


def test_sets_turn_as_the_symmetric_groups_own_irreps():
    group, x = groups.symmetric(5), noise(2, 3, 5)
    action, irreps = spaces.sets().bind(x.shape), {irrep.label: irrep for irrep in group.irreps}
    blocks = action.split(x)
    assert_close(action.merge(blocks, x), x)
    assert_close(sum(block.square().sum() for block in blocks.values()), x.square().sum())
    for a, b in torch.randint(120, (5, 2)).tolist():
        g, h, product = (group.elements[index] for index in (a, b, group.table()[a, b]))
        assert_close(action.act(g, x)[..., g], x)
        assert_close(action.act(g, action.act(h, x)), action.act(product, x))
        for label, block in action.split(action.act(g, x)).items():
            assert_close(block, irreps[label].matrices(a).real @ blocks[label])


@pytest.mark.parametrize("items", [1, 2, 19, 60, 170, 171, 10_000])
def test_sets_of_any_size(items, tmp_path):
    x = torch.randn(2, 3, items)
    space = spaces.sets().bind(x.shape)
    spectrum, mass = gbias.spectrum(x, space), math.factorial(items) if items <= 170 else 1
    assert_close(spectrum.norm(2), math.sqrt(mass) * x.double().flatten(1).norm(dim=1), 1e-5)
    assert_close(gbias.schatten_penalty(x, space), spectrum.norm(1), 1e-5)
    assert spectrum.rank().tolist() == [1 + (items - 1) * min(3, items - 1)] * 2
    assert gbias.spectrum(x[..., :1].expand_as(x), space).rank().tolist() == [1, 1]
    assert ("|G| taken as 1" in str(spectrum)) == (items > 170)
    assert_close(gbias.project(x, space, irreps=f"[{items}]"), x.mean(-1, True).expand_as(x), 1e-4)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * items, 1))
    with gbias.attach(model, space=space, inputs=x, every=1, path=tmp_path / "run.gbias"):
        model(x)
    assert_close(gbias.load(tmp_path / "run.gbias")[0].norm, gbias.analyze(model, x, space).norm, 1e-6)
    if items > 1:
        assert gbias.invariance_error(torch.tanh, x, space, output_transform=space, elements=4) < 1e-6
        assert (
            gbias.invariance_error(lambda x: x.cumsum(-1), x, space, output_transform=space, elements=4) > 0.1
        )


def test_a_diatomic_with_its_harmonics_first_has_one_copy_of_each_degree():
    """Its features are the harmonics of one direction, times a vector of channels for each degree."""
    sphere, degrees = spaces.sphere(3), torch.tensor([math.isqrt(index) for index in range(16)])
    harmonics = sphere.inverse(torch.eye(16, dtype=torch.float64))[:, 2, 3]
    x, irreps = harmonics[:, None] * noise(2, 4, 16)[:, degrees], "0e + 1o + 2e + 3o"
    assert gbias.spectrum(x, spaces.rearranged(irreps, "n m c -> n c m")).rank().tolist() == [16, 16]
    with pytest.raises(ValueError, match="Two axes"):
        gbias.spectrum(x, irreps)
    assert gbias.spectrum(x, spaces.rearranged(irreps, "n c m -> n c m")).rank()[0] > 16


def test_a_product_takes_one_axis_a_factor():
    group, x = groups.from_name("C31 x C31"), noise(2, 31, 31)
    assert_close(gbias.spectrum(x, group).norm(1), torch.fft.fft2(x).abs().sum((1, 2)))
    assert_close(fourier.transform(x, group)["k=(2,5)"][:, 0, 0], torch.fft.fft2(x)[:, 2, 5])
    assert_close(spaces.regular(group).act(31 * 2 + 5, x), x.roll((2, 5), (1, 2)))
    network = gbias.linear.GCNN(group, depth=2, dtype=torch.float64)
    assert_close(network(x), network(x.flatten(1)))
    table = noise(4, 2, 3)
    solutions = (
        gbias.linear.solve("C2 x C3", each, [0, 1, 1, 0], depth=2) for each in (table, table.flatten(1))
    )
    assert len(set(map(repr, solutions))) == 1
    three = groups.from_name("C2 x D3 x C4")
    for shape in [(2, 6, 4), (12, 4), (2, 24)]:
        y = noise(1, *shape)
        assert_close(gbias.spectrum(y, three).energy(), gbias.spectrum(y.flatten(1), three).energy())
    for shape in [(1, 4, 6, 2), (1, 6, 8), (2, 6, 4)]:
        with pytest.raises(ValueError, match="Wrong shape"):
            gbias.spectrum(noise(*shape), three)


@pytest.mark.parametrize(
    "call", [gbias.spectrum, gbias.schatten_penalty, lambda x, s: gbias.project(x, s, rank=1)]
)
@pytest.mark.parametrize(
    ("space", "shape", "question"),
    [
        (spaces.image("p1"), (4, 8, 8, 3), "channels come last"),
        (spaces.image("D2"), (1, 12, 16, 3), "channels come last"),
        (spaces.disc("C8"), (1, 6, 6, 16), "channels come last"),
        (spaces.image("D2"), (2, 65, 32), r"tokens\(group, prefix=1\)"),
        (spaces.sets(), (2, 50, 3), "coordinates"),
    ],
)
def test_a_shape_that_may_be_misread_is_refused_until_it_is_declared(call, space, shape, question):
    x = noise(*shape)
    with pytest.raises(ValueError, match=question):
        call(x, space)
    call(x, space.bind(x.shape))


@pytest.mark.parametrize(
    "shape", [(2, 3, 8, 8), (2, 8, 8, 8), (2, 28, 28), (2, 3, 24, 32), (2, 64, 7, 5), (2, 24, 32)]
)
def test_a_usual_image_raises_no_doubt(shape):
    assert gbias.spectrum(noise(*shape), "p1").channels[0] == math.prod(shape[1:-2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spaces.rearranged("p4", "b h w c"), "pattern must be"),
        (lambda: spaces.rearranged("p4", "b h w c -> b c h w").bind((2, 4, 4)), r"shape \(batch, 4, 4\)"),
        (lambda: spaces.rearranged("p4", "b (h w) -> b h w").bind((2, 16)), "as keywords"),
        (lambda: spaces.rearranged("C4", "t b c -> b t c").bind((2, 2, 4)), "keep the batch"),
        (lambda: spaces.rearranged("C4", "b t c -> (t b) c").bind((2, 3, 4)), "keep the batch"),
        (lambda: spaces.tokens("D4").bind((2, 65, 8)), "Pass prefix="),
        (lambda: spaces.tokens("D4", prefix=9).bind((2, 9, 8)), "Pass prefix="),
        (lambda: spaces.tokens("D4", grid=(2, 3)).bind((2, 6, 8)), "square grid"),
        (lambda: spaces.tokens("D4", grid=6), r"\(rows, columns\)"),
        (lambda: spaces.tokens("D4").bind((16, 8)), "Wrong shape"),
        (lambda: spaces.from_irreps("1o", layout="rows"), "layout must be"),
        (lambda: spaces.volume("Td"), "group must be"),
        (lambda: spaces.volume("O").bind((1, 4, 4, 4, 2)), "needs a cube"),
        (lambda: spaces.sets().bind((2, 3)).act([0, 0, 1], noise(2, 3)), "each once"),
        (lambda: gbias.tn.Node(spaces.sets(), patch=(4,)), "lists none"),
        (
            lambda: gbias.invariance_error(
                lambda x: x[:, :3], noise(4, 5), spaces.sets(), output_transform=spaces.sets()
            ),
            "cannot be matched",
        ),
    ],
)
def test_what_does_not_fit_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
