import cvxpy as cp
import pytest
import torch

import gbias
from gbias import fourier, groups
from gbias.linear import CNN, GCNN, FullyConnected, certify, solve, train
from tests.linear.reference import dense_outputs, gaussian_task, weights_of
from tests.reference import assert_close

DOUBLE = {"dtype": torch.float64}
LIE_GROUPS = [
    groups.so2(4),
    groups.o2(3),
    groups.so3(2),
    groups.o3(1),
    groups.su2(2),
    groups.so3(2).limited_to(0, 2),
]
SOME_OF_S4 = groups.symmetric(4).limited_to(groups.symmetric(4).irreps[1:4])
BANDS = [*LIE_GROUPS, SOME_OF_S4]


def band_task(group, samples, **options):
    x, y = gaussian_task(group, samples, **options)
    return fourier.inverse(fourier.transform(x, group)), y


def elements_and_weights(group):
    """Flat, in the order of a signal's entries."""
    if group is SOME_OF_S4:
        return torch.arange(24), torch.ones(24, **DOUBLE)
    return group.grid().flatten(0, -3), group.weights().expand(group.grid_shape).flatten()


def blocks_of(signal, group):
    """By quadrature, with no fast transform."""
    elements, weights = elements_and_weights(group)
    weighted = (signal.flatten(-len(group.grid_shape)) * weights).to(torch.complex128)
    return [torch.einsum("...u,uij->...ij", weighted, irrep.matrices(elements)) for irrep in group.irreps]


def evaluate(signal, group, elements):
    """One band-limited signal at any elements."""
    terms = zip(group.irreps, blocks_of(signal, group), strict=True)
    return sum(
        irrep.dim * (block * irrep.matrices(elements).conj()).sum((-2, -1)) for irrep, block in terms
    ).real


@pytest.mark.parametrize("group", LIE_GROUPS, ids=str)
def test_the_network_is_correlation_by_quadrature(group):
    model, x = GCNN(group, 3, **DOUBLE), band_task(group, 1)[0][0]
    (elements, weights), hidden = elements_and_weights(group), x
    *filters, last = (w.detach().flatten() for w in model.signals())
    for w in filters:
        hidden = (evaluate(hidden, group, elements[:, None] @ elements) @ (weights * w)).view(group.grid_shape)
    assert_close(model.features(x), hidden)
    assert_close(model(x), hidden.flatten() @ (weights * last))
    assert_close(model(x), (x * model.linearization()).flatten() @ weights)


def test_a_limited_finite_group_is_the_dense_network_with_filters_in_the_band():
    model, (x, _) = GCNN(SOME_OF_S4, 3, **DOUBLE), gaussian_task(SOME_OF_S4, 3)
    assert_close(model(x), dense_outputs(model, x, SOME_OF_S4.table()))
    assert (
        gbias.spectrum(model.linearization()[None], groups.symmetric(4)).rank() == len(weights_of(model)) // 3
    )


@pytest.mark.parametrize("group", LIE_GROUPS, ids=str)
def test_the_layers_are_equivariant_under_random_elements(group):
    model, x = GCNN(group, 3, **DOUBLE), band_task(group, 1)[0][0]
    for g in group.sample(3, seed=0):
        moved = g.mH @ group.grid()
        assert_close(model.features(evaluate(x, group, moved)), evaluate(model.features(x), group, moved))


@pytest.mark.parametrize("group", BANDS, ids=str)
def test_the_parameters_have_plancherel_weights_and_analyze_reads_the_model(group):
    model, (x, _) = GCNN(group, 3, **DOUBLE), band_task(group, 2)
    weights = elements_and_weights(group)[1]
    assert_close(weights_of(model).square().sum(), sum(w.flatten().square() @ weights for w in model.signals()))
    pairs = zip(group.irreps, blocks_of(model.linearization(), group), strict=True)
    expected = sum(irrep.dim * torch.linalg.svdvals(block).pow(2 / 3).sum() for irrep, block in pairs) ** 1.5
    for inputs in (x, fourier.transform(x, group)):
        assert_close(gbias.analyze(model, inputs).norm, expected.expand(2))


@pytest.mark.slow
@pytest.mark.parametrize("group", BANDS, ids=str)
def test_depth_2_is_the_convex_optimum_and_training_comes_near(group):
    x, y = band_task(group, 5)
    mass, margins, norm = elements_and_weights(group)[1].sum().item(), 0, 0
    # Over complex signals, whose optimum is real since the data is.
    for irrep, block in zip(group.irreps, blocks_of(x, group), strict=True):
        beta = cp.Variable((irrep.dim, irrep.dim), complex=True)
        margins += irrep.dim / mass * cp.real(block.flatten(1).numpy().conj() @ cp.vec(beta, order="C"))
        norm += irrep.dim * cp.normNuc(beta)
    problem = cp.Problem(cp.Minimize(norm), [cp.multiply((2 * y - 1).numpy(), margins) >= 1])
    expected, best = problem.solve(cp.SCS, eps=1e-9), solve(group, x, y)
    assert (best.norm, best.lower_bound) == pytest.approx((expected, expected), rel=1e-6)
    assert train(GCNN(group, 2), x, y).norm[-1].item() == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("group", BANDS, ids=str)
def test_corollary_5_5(group):
    x, y = band_task(group, 5)
    coefficients, model = fourier.transform(x, group), GCNN(group, 3)
    assert certify(model, coefficients, y).residual > 0.3
    train(model, coefficients, y, 1500)
    trained, solved = certify(model, x, y), certify(solve(group, coefficients, y, 3, restarts=1).model, x, y)
    assert max(trained.residual, trained.fourier_residual, 1 - trained.balance) < 0.03
    assert max(solved.residual, solved.fourier_residual, abs(1 - solved.balance)) < 1e-6
    assert all(solved.assumptions.values())


@pytest.mark.parametrize("group", [groups.so3(3), groups.su2(2), groups.dihedral(5)], ids=str)
@pytest.mark.parametrize("network", [GCNN, FullyConnected])
def test_coefficients_and_samples_are_the_same_input(group, network):
    model = network(group, 3, in_channels=2, classes=3, **DOUBLE)
    x, _ = band_task(group, 4, channels=2)
    assert_close(model(fourier.transform(x, group)), model(x))
    assert model.linearization().shape == (3, 2, *group.grid_shape)


def test_energy_beyond_the_band_is_reported():
    group = groups.so3(2)
    with pytest.warns(gbias.GbiasWarning, match="beyond the band") as caught:
        solve(group, *gaussian_task(group, 4))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GCNN(groups.so3(2), relu=True), "relu=.*finite group"),
        (lambda: GCNN(groups.so3(2), support=[0]), "support=.*finite group"),
        (lambda: GCNN(groups.so3(2), filters="group"), "finite group"),
        (lambda: CNN(groups.so3(2)), "finite group"),
        (lambda: GCNN(groups.so2(2).limited_to(0, 1)), "conjugate"),
        (lambda: GCNN(groups.so3(2))(torch.ones(3, 4, 4, 4)), r"expected \(\.\.\., 6, 6, 6\)"),
        (lambda: GCNN(groups.so3(2))(fourier.transform(torch.ones(4, 4, 4), groups.so3(1))), "coefficients on"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
