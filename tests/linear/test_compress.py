import pickle

import pytest
import torch

import gbias
from gbias import groups
from gbias.linear import GCNN, compress, train
from tests.cases import group_named
from tests.linear.reference import gaussian_task
from tests.reference import assert_close


@pytest.mark.parametrize("name", ["C12", "Q8", "S4", "C7 : C3", "Q8 x C5"])
@pytest.mark.parametrize("tolerance", [0, 0.3])
def test_it_is_the_truncated_svd_of_the_orbit_matrix(name, tolerance):
    group = group_named(name)
    model = GCNN(group, dtype=torch.float64)
    result, table = compress(model, tolerance=tolerance), group.table()
    u, values, v = torch.linalg.svd(model.linearization()[table])
    expected = u[:, : result.rank] * values[: result.rank] @ v[: result.rank]
    assert_close(result.model.linearization()[table], expected)
    assert result.error == pytest.approx((values[result.rank :].norm() / values.norm()).item(), abs=1e-9)
    assert result.error <= tolerance + 1e-9
    assert values[values < values[result.rank - 1] * (1 + 1e-6)].norm() > tolerance * values.norm()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"classes": 3, "in_channels": 2}])
def test_a_trained_network_shrinks_and_keeps_its_answers(options):
    group = group_named("(C5 x C5) : Q8")
    model = GCNN(group, **options)
    x, y = gaussian_task(group, 6, model.classes, model.in_channels)
    train(model, x, y, 600)
    result = compress(model, x, y)
    small = pickle.loads(pickle.dumps(result.model))
    assert (result.accuracy, result.original_accuracy) == (1, 1)
    assert result.size == sum(part.numel() for part in small.state_dict().values()) < result.original_size / 5
    assert_close(small(x.float()), model(x.float()), 0.01)
    assert gbias.analyze(small, x.float(), output=0).depth == 3
    assert "accuracy 100.0% -> 100.0%" in str(result)


def test_the_accuracy_is_measured():
    model, (x, _) = GCNN(groups.cyclic(30)), gaussian_task(groups.cyclic(30), 200)
    y = model(x) > 0
    result = compress(model, x, y, tolerance=0.7)
    assert result.accuracy == ((result.model(x) > 0) == y).double().mean() < result.original_accuracy == 1


def test_on_a_lie_group():
    model = GCNN(groups.su2(3), dtype=torch.float64)
    assert_close(compress(model, tolerance=0).model.linearization(), model.linearization())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: compress(GCNN("D4", relu=True)), ValueError, "no single β"),
        (lambda: compress(GCNN("D4"), tolerance=1), ValueError, "below 1"),
        (lambda: compress(GCNN("D4"), torch.ones(2, 8)), ValueError, "both x and y"),
        (lambda: train(compress(GCNN("C2")).model, torch.eye(2), [0, 1]), TypeError, "original"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
