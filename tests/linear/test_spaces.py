"""Networks in spaces other than the group. The references are orbit matrices, or blocks written by hand."""

import copy
import itertools
import pickle
import re
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import torch
from escnn import gspaces

import gbias
from gbias import groups, spaces
from gbias.linear import CNN, GCNN, FullyConnected, certify, compress, initial_gap, solve, train
from tests.cases import group_named
from tests.linear.reference import convex_optimum
from tests.reference import assert_close

DOUBLE = {"dtype": torch.float64}
SHORT_RUN = pytest.mark.filterwarnings("ignore:.*did not separate:gbias.GbiasWarning")


def scrambled(name, labels):
    """The sum of these irreps, each complex one as a real one of twice the size, in a random basis."""
    group, parts = group_named(name), []
    for irrep in (group.irreps[index] for index in labels):
        m = irrep.matrices()
        parts.append(torch.cat([torch.cat([m.real, -m.imag], 2), torch.cat([m.imag, m.real], 2)], 1))
        parts[-1] = parts[-1] if m.imag.abs().max() > 1e-9 else m.real
    matrices = torch.stack([torch.block_diag(*each) for each in zip(*parts, strict=True)])
    turn = torch.linalg.qr(noise(*matrices.shape[1:])).Q
    return spaces.from_matrices(group, turn @ matrices @ turn.T)


def cosets():
    """S4 on the 12 ordered pairs of points."""
    group, pairs = groups.symmetric(4), list(itertools.permutations(range(4), 2))
    images = torch.tensor([[pairs.index((g[a], g[b])) for a, b in pairs] for g in group.elements])
    return spaces.from_matrices(group, torch.eye(12)[images].mT)


def field_type(gspace, *representations):
    return gspace.type(*(gspace.irrep(*each) if each else gspace.regular_repr for each in representations))


FINITE = {
    "cosets": cosets,
    "quaternions": lambda: scrambled("Q8", [0, 1, 4, 4]),
    "complex": lambda: scrambled("C7 : C3", [0, 1, 1, 3]),
    "dicyclic": lambda: scrambled("C5 : C4, dicyclic", [1, 4, 5, 6, 7]),
    "p4": lambda: spaces.image("p4").bind((1, 3, 3)),
    "p4m": lambda: spaces.image("p4m").bind((1, 3, 3)),
    "p1": lambda: spaces.image("p1").bind((1, 3, 4)),
    "C4 on images": lambda: spaces.image("C4").bind((1, 4, 4)),
    "sets": lambda: spaces.sets().bind((1, 4)),
    "right regular": lambda: spaces.regular("Q8", side="right"),
    "escnn C4": lambda: gbias.as_space(
        field_type(gspaces.no_base_space(gspaces.rot2dOnR2(4).fibergroup), (), (1,), (1,))
    ),
    "escnn on images": lambda: gbias.as_space(field_type(gspaces.rot2dOnR2(4), (1,))).bind((1, 2, 2, 2)),
}
LIE = {
    "sphere": lambda: spaces.sphere(2),
    "irreps": lambda: spaces.from_irreps("2x0e + 2x1o + 1e + 2e + 2x1o"),
    "escnn SO(2)": lambda: gbias.as_space(
        field_type(gspaces.no_base_space(gspaces.rot2dOnR2(-1, 2).fibergroup), (0,), (1,), (1,), (2,))
    ),
    "SU(2) from the right": lambda: spaces.regular(groups.su2(1), side="right"),
    "torus": lambda: spaces.regular(groups.direct_product(groups.so2(1), groups.so2(1))),
    "SO(3) x S3": lambda: spaces.regular(
        groups.direct_product(groups.so3(1), groups.symmetric(3).limited_to("[2,1]"))
    ),
}


@cache
def space_named(name):
    return (FINITE | LIE)[name]()


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), **DOUBLE)


def in_band(space, *batch, seed=0):
    x = noise(np.prod(batch), *space.shape, seed=seed)
    return space.merge(space.split(x), x).view(*batch, *space.shape)


def elements_of(space):
    if space.name.startswith("S4 on sets"):
        return [torch.tensor(images) for images in itertools.permutations(range(4))]
    return range(space.group.order)


def matrices_of(space):
    basis = torch.eye(np.prod(space.shape), **DOUBLE).view(-1, *space.shape)
    return torch.stack([space.act(g, basis).flatten(1).T for g in elements_of(space)])


def reference_optimum(name, x, y, outputs, loss):
    """x is (samples, channels, *shape)."""
    space, (samples, channels) = space_named(name), x.shape[:2]
    if name in FINITE:
        matrices, flat = matrices_of(space).numpy(), x.flatten(2).numpy()
        beta = [cp.Variable((channels, flat.shape[2])) for _ in range(outputs)]
        orbit = cp.vstack([cp.vec(one @ matrix.T, order="C") for one in beta for matrix in matrices])
        scores = [flat.reshape(samples, -1) @ cp.vec(one, order="C") for one in beta]
        return convex_optimum(cp.normNuc(orbit), scores, y, loss)
    # Over complex blocks, whose optimum is that of a real β since the data is real.
    norm, scores = 0, [0] * outputs
    for block in space.split(x).values():
        dim, flat = block.shape[1], block.flatten(1).resolve_conj().numpy()
        beta = [cp.Variable(block.shape[1:], complex=block.is_complex()) for _ in range(outputs)]
        norm += dim**0.5 * cp.normNuc(cp.vstack(beta))
        products = [flat.conj() @ cp.vec(one, order="C") for one in beta]
        scores = [s + (cp.real(p) if block.is_complex() else p) for s, p in zip(scores, products, strict=True)]
    return convex_optimum(norm, scores, y, loss)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINITE | LIE)
@pytest.mark.parametrize(("loss", "channels", "outputs"), [("exponential", 2, 1), ("squared", 2, 2)])
def test_depth_2_is_the_convex_optimum(name, loss, channels, outputs):
    space = space_named(name)
    samples = 3 if name == "sets" else 5
    x = in_band(space, samples, channels)
    y = noise(samples, outputs, seed=1) if loss == "squared" else torch.arange(samples) % 2
    best, expected = solve(space, x, y, loss=loss), reference_optimum(name, x, y, outputs, loss)
    assert (best.norm, best.lower_bound) == pytest.approx((expected, expected), rel=1e-6)
    certificate = certify(best.model, x, y, loss=loss)
    assert (certificate.norm, certificate.balance) == pytest.approx((expected, 1), rel=1e-6)
    assert max(certificate.residual, certificate.fourier_residual, certificate.gap) < 2e-6
    assert best.cost == pytest.approx(sum(w.square().sum().item() for w in best.model.weights))


@pytest.mark.parametrize("name", FINITE)
def test_a_hidden_layer_is_any_equivariant_map_and_pays_for_its_matrix(name):
    space = space_named(name)
    model, matrices = GCNN(space, 2, seed=0, **DOUBLE), matrices_of(space)
    basis = torch.eye(matrices.shape[1], **DOUBLE).view(-1, *space.shape)
    layer = model.features(basis).flatten(1).T
    assert_close(matrices @ layer, layer @ matrices)
    # The dimension of the equivariant maps is the mean squared character.
    assert model.weights[0].numel() == round(matrices.diagonal(dim1=1, dim2=2).sum(1).square().mean().item())
    order = 1 if name == "sets" else len(matrices)
    assert_close(layer.square().sum() / order, model.weights[0].square().sum())
    assert_close(model(basis), model.linearization().flatten())


@pytest.mark.parametrize("name", FINITE | LIE)
def test_analyze_training_and_compression_agree_with_the_network(name):
    space = space_named(name)
    model, x, y = GCNN(space, 3, in_channels=2, seed=0, **DOUBLE), in_band(space, 4, 2), [0, 1, 0, 1]
    history = train(model, x, y, 60, every=60)
    beta = model.linearization()[None]
    expected = gbias.spectrum(beta, space).norm(2 / 3)
    assert_close(gbias.analyze(model, x[:1]).norm, expected)
    assert_close(history.norm[-1:] * history.margin[-1], expected)
    length = sum(block.abs().square().sum() for block in space.split(beta).values()).sqrt()
    assert_close(history.fourier_norm[-1:], expected / length)
    assert_close(compress(model, tolerance=0).model(x), model(x))
    assert_close(copy.deepcopy(model).float()(x.float()), model(x), 1e-4)
    assert FullyConnected(space, 2, classes=3).linearization().shape == (3, *space.shape)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "depth"), [("quaternions", 2), ("p4", 3), ("sphere", 3)])
def test_descent_ends_at_a_stationary_point_of_the_papers_norm(name, depth):
    space = space_named(name)
    model, x, y = GCNN(space, depth, in_channels=2, seed=0), in_band(space, 5, 2), [0, 1, 0, 1, 1]
    assert certify(model, x, model(x) > 0).residual > 0.2
    train(model, x, y, 1000, every=1000)
    certificate = certify(model, x, y)
    assert max(certificate.residual, certificate.fourier_residual, 1 - certificate.balance) < 0.03


def test_the_weights_do_not_depend_on_the_basis_that_a_space_chose_for_its_copies():
    class Mixed(spaces.Action):
        def __init__(self, inner):
            self.inner, self.group, self.shape, self.name = inner, inner.group, inner.shape, inner.name

        def split(self, x):
            def mixed(block):
                copies = block.unflatten(-1, (x[0].numel() // self.shape[0], -1))
                turn = torch.linalg.qr(torch.view_as_complex(noise(*copies.shape[-1:] * 2, 2))).Q
                return (copies.to(turn.dtype) @ turn).flatten(-2)

            return {label: mixed(block) for label, block in self.inner.split(x).items()}

    class Same(Mixed):
        def split(self, x):
            return {label: block + 0j for label, block in self.inner.split(x).items()}

    space = scrambled("Q8", [4, 4])
    one, other = (GCNN(kind(space), 3, seed=0, **DOUBLE) for kind in (Same, Mixed))
    assert_close(one.linearization(), other.linearization())


@SHORT_RUN
def test_a_network_in_a_space_is_an_ordinary_module():
    space = space_named("p4")
    models, x = [GCNN(space, seed=seed) for seed in range(2)], noise(3, 3, 3).float()
    train(models, x, [0, 1, 0], 3)
    assert_close(pickle.loads(pickle.dumps(models[0]))(x), models[0](x), 1e-6)
    assert "p4 on a 3x3 grid" in repr(models[0])
    assert solve("p4", x, [0, 1, 0]).norm == pytest.approx(solve(space, x, [0, 1, 0]).norm)


def test_a_large_set_needs_no_matrix_of_its_items():
    x, y = noise(4, 2, 5000), [0, 1, 0, 1]
    best = solve(spaces.sets(), x, y)
    assert [weight.numel() for weight in best.model.weights] == [8, 10_000]
    assert certify(best.model, x, y).fourier_residual < 1e-5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GCNN("p4m"), ValueError, r"gbias\.as_space\(space\)\.bind\(x\.shape\)"),
        (lambda: GCNN("1o", relu=True), ValueError, "signals on a finite group"),
        (lambda: GCNN(space_named("p4"), support=[0]), ValueError, "signals on a finite group"),
        (lambda: CNN(space_named("p4")), ValueError, "signals on a finite group"),
        (lambda: GCNN("1o").signals(), ValueError, "no signals"),
        (lambda: initial_gap(GCNN(space_named("p1"))), ValueError, "signals on abelian groups"),
        (lambda: GCNN("1o")(torch.ones(2, 4)), ValueError, r"expected \(\.\.\., 3\)"),
        (lambda: GCNN("1o")(gbias.fourier.transform([1, 2, 3], "C3")), TypeError, "Pass a tensor"),
        (lambda: GCNN(spaces.regular(groups.so2(1).limited_to(0, 1), "right")), ValueError, "conjugate"),
        (lambda: GCNN("100000x0e"), ValueError, "axis of channels"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.filterwarnings("ignore:The disc:gbias.GbiasWarning")
@pytest.mark.parametrize("name", ["D4", "C8"])
def test_square_images_are_not_taken_for_channels_and_both_remedies_run(name):
    x, y = noise(3, 8, 8), [0, 1, 0]
    with pytest.raises(ValueError, match="may mean square images") as caught:
        solve(name, x, y, 1)
    remedies = re.findall(r"spaces\.\w+\(.*?\)", str(caught.value))
    assert [solve(eval(remedy), x, y, 1).model.in_channels for remedy in remedies] == [1, 8]
