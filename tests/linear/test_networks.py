import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gbias
from gbias import groups
from gbias.linear import CNN, GCNN, FullyConnected, certify, train
from tests.cases import GAP_GROUPS, GROUP_NAMES, group_named
from tests.linear.reference import dense_outputs, gaussian_task, weights_of
from tests.reference import assert_close, gradients_one_by_one, left_translates
from tests.test_pickles import MODELS

DOUBLE = {"dtype": torch.float64}
SQUARE = groups.dihedral(4)


@pytest.mark.parametrize("name", GROUP_NAMES)
@pytest.mark.parametrize("filters", ["group", "fourier"])
def test_the_network_is_equation_3(name, filters):
    group = group_named(name)
    model, (x, _) = GCNN(group, 3, filters=filters, **DOUBLE), gaussian_task(group, 3)
    assert_close(model(x), dense_outputs(model, x, group.table()))


@given(
    entry=st.sampled_from([entry for entry in GAP_GROUPS if 1 < entry["order"] <= 32]),
    depth=st.integers(2, 5),
    sizes=st.tuples(st.integers(2, 3), st.integers(1, 2), st.integers(2, 4)),
    kind=st.sampled_from([{}, {"relu": True}, {"relu": True, "pooling": True}]),
    held=st.sampled_from([{}, {"filters": "fourier"}, {"support": [0, 1]}]),
)
def test_every_option_agrees_with_the_dense_network(entry, depth, sizes, kind, held):
    group = groups.from_permutations(entry["generators"])
    options = dict(zip(("channels", "in_channels", "classes"), sizes, strict=True)) | kind | held
    model = GCNN(group, depth, seed=0, **options, **DOUBLE)
    x, _ = gaussian_task(group, 4, channels=model.in_channels)
    assert_close(model(x), dense_outputs(model, x, group.table()))


def test_the_cnn_correlates_over_the_cyclic_group_and_is_measured_under_g():
    model, (x, _) = CNN(SQUARE, 3, **DOUBLE), gaussian_task(SQUARE, 3)
    assert_close(model(x), dense_outputs(model, x, groups.cyclic(8).table()))
    assert gbias.analyze(model, x).group is SQUARE


@pytest.mark.parametrize("kind", [{}, {"relu": True}, {"relu": True, "pooling": True}])
def test_the_fully_connected_network_is_a_stack_of_matrices(kind):
    model, (x, _) = FullyConnected(SQUARE, 3, width=5, channels=2, **kind, **DOUBLE), gaussian_task(SQUARE, 4)
    activation = torch.relu if kind else nn.Identity()
    first, second, last = model.weights
    hidden = activation(activation(x @ first.T) @ second.T)
    assert_close(model(x), (hidden.view(4, 2, 5).mean(2) if model.pooling else hidden) @ last[0])


@pytest.mark.parametrize("network", [GCNN, CNN, FullyConnected])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_the_linearization_is_the_gradient_and_analyze_reads_the_model(network, depth):
    group = group_named("S4")
    model, (x, _) = network(group, depth, **DOUBLE), gaussian_task(group, 2)
    assert_close(model.linearization().expand(2, -1), gradients_one_by_one(model, x))
    result = gbias.analyze(model, x)
    assert (result.group, result.depth) == (group, depth)
    assert_close(result.norm[:1], gbias.spectrum(model.linearization()[None], group).norm(2 / depth))


@pytest.mark.parametrize("name", ["S4", "(C5 x C5) : Q8", "C7 : C3"])
def test_the_linearization_is_the_product_of_the_filters_blocks(name):
    group = group_named(name)
    model = GCNN(group, 3, **DOUBLE)
    signals = torch.stack([*(w[0, 0] for w in model.signals()), model.linearization()]).to(torch.complex128)
    for irrep in group.irreps:
        first, second, third, beta = torch.einsum("su,uij->sij", signals, irrep.matrices())
        assert_close(beta, third @ second @ first)


@pytest.mark.parametrize("relu", [False, True])
def test_the_layers_are_left_equivariant(relu):
    group = group_named("S4")
    model, x = GCNN(group, 3, relu=relu, **DOUBLE), torch.randn(24, **DOUBLE)
    assert_close(model.features(left_translates(x, group)), left_translates(model.features(x), group))


def test_pooling_makes_the_network_invariant_but_not_constant():
    model, (x, _) = GCNN(SQUARE, 3, relu=True, pooling=True, **DOUBLE), gaussian_task(SQUARE, 2)
    outputs = model(left_translates(x, SQUARE))
    assert_close(outputs, outputs[:1].expand(8, 2))
    assert (outputs[0, 0] - outputs[0, 1]).abs() > 1e-3


@pytest.mark.parametrize("name", ["C12", "Q8", "S4", "C7 : C3", "shuffled S4", "p4m on 4x4"])
def test_filters_on_the_group_and_in_fourier_space_take_the_same_steps(name):
    group = group_named(name)
    x, y = gaussian_task(group, 4)
    models = [GCNN(group, 3, filters=filters, seed=0, **DOUBLE) for filters in ("group", "fourier")]
    start = weights_of(models[0])
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.002)
        for _ in range(20):
            optimizer.zero_grad()
            (-(2 * y - 1) * model(x)).exp().sum().backward()
            optimizer.step()
    assert_close(*(torch.cat(model.signals()) for model in models))
    assert (weights_of(models[0]) - start).norm() > 0.05


def test_bounded_filters_are_zero_off_their_support():
    first, last = GCNN(SQUARE, 2, support={5, 0, 2}).signals()
    assert first[0, 0].nonzero().flatten().tolist() == [0, 2, 5]
    assert last.count_nonzero() == 8


def test_it_is_an_ordinary_module():
    model, x = GCNN(group_named("S4"), 3, filters="fourier"), torch.randn(2, 5, 24)
    twin = GCNN(groups.symmetric(4), 3, filters="Fourier")
    twin.load_state_dict(model.state_dict())
    for other in (twin, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(other(x), model(x), 1e-6)
    with pytest.raises(RuntimeError, match="held_in_fourier_space"):
        GCNN(model.group, 3).load_state_dict(model.state_dict())
    assert (model(x).shape, model(x).dtype) == ((2, 5), torch.float32)
    assert torch.equal(model(x.numpy()), model(x))
    assert model.double().linearization().dtype == torch.float64


def test_a_seed_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    assert torch.equal(weights_of(GCNN(SQUARE, seed=3)), weights_of(GCNN(SQUARE, seed=np.int64(3))))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GCNN(SQUARE, 0), ValueError, "depth must be at least 1"),
        (lambda: GCNN(SQUARE, pooling=True), ValueError, "relu=True"),
        (lambda: GCNN(SQUARE, relu=True, pooling=True, channels=1), ValueError, "channels=2"),
        (lambda: GCNN(SQUARE, support=[0, 8]), ValueError, "from 0 to 7"),
        (lambda: GCNN(SQUARE, support=[0], filters="fourier"), ValueError, 'filters="group"'),
        (lambda: GCNN(SQUARE, filters="space"), ValueError, "one of 'group', 'fourier'"),
        (lambda: GCNN(SQUARE, dtype=torch.int32), TypeError, "real numbers"),
        (lambda: GCNN(SQUARE)(torch.ones(2, 7)), ValueError, r"expected \(\.\.\., 8\).*received \(2, 7\)"),
        (lambda: GCNN(SQUARE, relu=True).linearization(), ValueError, "gbias.analyze"),
        (lambda: FullyConnected(groups.cyclic(10**5)), ValueError, "smaller width"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.filterwarnings("ignore::gbias.GbiasWarning")
def test_the_networks_of_earlier_releases_train_and_are_certified():
    stored = [entry for entry in MODELS.values() if type(entry[0]) in (GCNN, CNN, FullyConnected)]
    assert len(stored) > 3
    for model, x, *_ in copy.deepcopy(stored):
        y = torch.arange(len(x)) % 2
        history = train(model, x, y, 5, progress=False)
        assert history.log_loss[-1] < history.log_loss[0]
        assert certify(model, x, y).margin == pytest.approx(history.margin[-1].item(), rel=1e-3)
