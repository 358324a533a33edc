import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gbias import fourier, groups
from gbias.linear import GCNN, certify, data_tensor, initial_gap, solve, train, uncertainty
from tests.cases import GROUP_NAMES, group_named
from tests.linear.reference import gaussian_task
from tests.reference import assert_close


@pytest.mark.parametrize("name", ["C7", "shuffled C2 x C6", "Q8"])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_the_data_tensor_contracts_to_the_network(name, depth):
    group = group_named(name)
    model, (x, _) = GCNN(group, depth, dtype=torch.float64), gaussian_task(group, 3)
    filters = [w[0, 0] for w in reversed(model.signals())]
    assert_close(functools.reduce(torch.matmul, filters, data_tensor(x, group, depth)), model(x))


@pytest.mark.parametrize("name", ["C7", "shuffled C2 x C6"])
def test_on_an_abelian_group_the_data_tensor_has_the_form_8(name):
    group = group_named(name)
    x, unitary = torch.randn(group.order, dtype=torch.float64), fourier.unitary_matrix(group)
    weights = group.order * unitary @ x.to(unitary)
    assert_close(data_tensor(x, group, 3), torch.einsum("j,aj,bj,cj->abc", weights, *[unitary.mH] * 3))


def test_the_initial_gap_is_theorem_5_3s_lambda():
    model = GCNN(groups.cyclic(6), 3, filters="fourier", dtype=torch.float64)
    powers = torch.fft.fft(torch.cat(model.signals())[:, 0], norm="ortho").abs().square()
    assert initial_gap(model) == pytest.approx((powers[:2] - powers[2]).min().item())


@pytest.mark.parametrize(("order", "depth", "chance"), [(2, 2, 1 / 4), (4, 2, 1 / 8), (3, 3, 1 / 9)])
def test_a_gaussian_start_seldom_meets_theorem_5_3(order, depth, chance):
    group = groups.cyclic(order)
    met = sum(initial_gap(GCNN(group, depth, seed=seed)) > 0 for seed in range(600))
    assert met == pytest.approx(600 * chance, abs=3.5 * (600 * chance) ** 0.5)


@pytest.mark.parametrize("group", ["C28", "C2 x C6", "SO(2)"])
@pytest.mark.parametrize("depth", [2, 4])
def test_a_start_can_meet_theorem_5_3_by_construction(group, depth):
    model = GCNN(group, depth, initial_gap=0.3, seed=0, dtype=torch.float64)
    assert initial_gap(model) == pytest.approx(0.3)
    assert_close(model.weights[-1], GCNN(group, depth, seed=0, dtype=torch.float64).weights[-1])


@pytest.mark.slow
def test_theorem_5_3_covers_depth_2_from_such_a_start_and_from_no_other():
    x, y = gaussian_task(groups.cyclic(12), 5)
    met, gaussian = GCNN("C12", 2, initial_gap=0.1, seed=0), GCNN("C12", 2, seed=0)
    assert certify(met, x, y).assumptions["the start of Theorem 5.3"]
    for _ in range(2):
        train([met, gaussian], x, y, 400, every=400)
    certificate = certify(met.double(), x, y)
    assert "The theorem covers" in str(certificate)
    assert certificate.gap < 0.01
    met.load_state_dict(gaussian.state_dict())
    for model in (met, gaussian, solve("C12", x, y).model):
        assert "Outside the theorem, which assumes: depth above 2." in str(certify(model, x, y))


@pytest.mark.parametrize("name", GROUP_NAMES)
def test_cosets_of_subgroups_meet_the_uncertainty_bound(name):
    group = group_named(name)
    table = group.table()
    for generators in ([], group.generators[:1], group.generators[1:], group.generators):
        members = torch.tensor([group.identity, *generators]).unique()
        while len(closure := table[members][:, members].unique()) > len(members):
            members = closure
        result = uncertainty(torch.zeros(group.order).index_fill(0, table[-1, members], 1), group)
        assert (result.support, result.product, result.bound) == (len(members), group.order, group.order)


@given(st.sampled_from(["C12", "Q8", "D9", "S4"]), st.lists(st.integers(-1, 1), min_size=24, max_size=24))
def test_every_signal_obeys_the_uncertainty_principle(name, values):
    group = group_named(name)
    x = torch.tensor([1, *values][: group.order], dtype=torch.float64)
    result = uncertainty(torch.stack([x, 1e-30 * x]), group)
    assert result.rank.tolist() == [torch.linalg.matrix_rank(x[group.table()])] * 2
    assert result.support.tolist() == [x.count_nonzero()] * 2
    assert (result.product >= group.order).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data_tensor(torch.ones(100), groups.cyclic(100), 5), "limit"),
        (lambda: data_tensor(torch.ones(3), groups.cyclic(4), 2), "expected shape"),
        (lambda: initial_gap(GCNN(groups.dihedral(3))), "abelian"),
        (lambda: initial_gap(GCNN(groups.cyclic(3), channels=2)), "one channel"),
        (lambda: GCNN("D3", initial_gap=1), "abelian.*Leave initial_gap out"),
        (lambda: GCNN("C3", initial_gap=0), "positive"),
        (lambda: uncertainty([[1, 0], [0, 0]], groups.cyclic(2)), "zero.*sample 1"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
