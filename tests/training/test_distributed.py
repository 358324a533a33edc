import pytest
import torch

import gbias
from tests.programs import results_of_ranks
from tests.reference import assert_same_figures
from tests.training.ranks import OPTIONS, setting, train
from tests.widths.cases import assert_same_values

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What two gloo processes found, with 5 and 2 samples of each batch."""
    return results_of_ranks("tests.training.ranks", 2, tmp_path_factory.mktemp("ranks"))


def test_every_rank_gets_the_analysis_of_one_process(ranks):
    model, batches = setting()
    for rank, results in enumerate(each["analyses"] for each in ranks):
        own = batches[0].split([5, 2])[rank]
        for name, x in {
            "tensor": batches[0],
            "loader": batches[0],
            "empty": batches[0, :5],
            "alone": own,
        }.items():
            assert_same_figures(results[name], gbias.analyze(model, x, **OPTIONS), 1e-9)
        assert results["warnings"] == []


def test_every_rank_gets_the_survey_of_one_process(ranks):
    model, batches = setting()
    whole, first = (
        gbias.survey(model, x.flatten(0, 1), OPTIONS["space"], layers="0") for x in (batches, batches[:, :5])
    )
    for results in (each["surveys"] for each in ranks):
        for name, expected in {"loader": whole, "record": whole, "empty": first}.items():
            assert_same_values(results[name], expected)
        with whole.cut(0.5).applied(model):
            torch.testing.assert_close(results["under the cut"], model(batches[0]))
        assert results["warnings"] == []


def test_records_are_those_of_one_process_and_one_rank_logs_them(ranks):
    model, batches = setting()
    with gbias.attach(model, every=2, output=0, **OPTIONS) as probe:
        train(model, batches)
    for results in (each["training"] for each in ranks):
        assert [record.step for record in results["history"]] == [0, 2]
        for record, expected in zip(results["history"], probe.history, strict=True):
            assert_same_figures(record, expected, 1e-9)
        assert results["warnings"] == []
    assert [[scalars["step"] for scalars in each["training"]["logged"]] for each in ranks] == [[0, 2], []]


@pytest.mark.parametrize("scenario", ["training", "failing", "only rank zero"])
def test_training_ends_on_the_same_bits(ranks, scenario):
    for each in ranks:
        assert all(map(torch.equal, each[scenario]["weights"].values(), each["unwatched"]["weights"].values()))


@pytest.mark.parametrize("scenario", ["failing", "only rank zero"])
def test_a_rank_that_fails_or_has_no_probe_is_reported_and_not_waited_for(ranks, scenario):
    results = ranks[0][scenario]
    assert [len(record.norm) for record in results["history"]] == [5, 5]
    assert "only 1 of 2" in results["warnings"][0]


def test_shards_of_different_weights_are_not_mixed(ranks):
    results = ranks[0]["uneven epochs"]
    sizes = [(record.step, len(record.norm)) for record in results["history"]]
    assert sizes == [(0, 7), (1, 5), (2, 2), (3, 2), (4, 2), (5, 2)]
    assert len(results["logged"]) == 6
