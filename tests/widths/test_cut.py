import copy
import dataclasses

import pytest
import torch
from torch import nn

import gbias
from gbias import groups
from gbias.widths import _cut
from tests.reference import assert_close, state_of
from tests.widths.cases import BUILDERS, Around, dense_moments, eye, linear_g_cnn, root, surveyed


def projector(cut, case, model):
    """On a site's channels, as a matrix for rows, read from what the layer returns."""
    x = model.inputs(200)
    with cut.applied(model):
        after = case.sites(model.hidden(x))
    before = case.sites(model.hidden(x))
    matrix = torch.linalg.lstsq(before, after).solution
    assert_close(before @ matrix, after)
    return matrix


@pytest.mark.parametrize("by", ["balanced", "activations"])
@pytest.mark.parametrize("name", BUILDERS)
def test_a_cut_is_the_dense_truncation_and_commutes_with_the_group(name, by):
    case, model, x, survey = surveyed(name)
    cut, (a, b) = survey.cut(keep=0.6, by=by), map(root, dense_moments(case, model, x))
    kept, matrix = cut.layers["hidden"].channels, projector(cut, case, model)
    assert 0 < kept <= 0.6 * len(a)
    u, s, vh = torch.linalg.svd(a @ b if by == "balanced" else a)
    expected = (b @ vh[:kept].T / s[:kept] @ u[:, :kept].T @ a) if by == "balanced" else vh[:kept].T @ vh[:kept]
    assert_close(matrix, expected, 1e-8)
    assert_close(case.matrices @ matrix, matrix @ case.matrices)
    error = float((a @ (eye(len(a)) - matrix) @ b).norm()) * (survey.layers["hidden"].sites / len(x)) ** 0.5
    assert [cut.error, cut.error_on(survey)] == pytest.approx([error, error])
    assert (
        sum(survey.layers["hidden"].dims[label] * n for label, n in cut.layers["hidden"].copies.items()) == kept
    )


@pytest.mark.parametrize("name", ["Q8", "escnn C8", "tokens"])
def test_a_wide_layer_is_projected_alike_without_a_dense_matrix(name, monkeypatch):
    case, model, _, survey = surveyed(name)
    expected = projector(survey.cut(0.5), case, model)
    monkeypatch.setattr(_cut, "WIDEST_DENSE", 0)
    assert_close(projector(survey.cut(0.5), case, model), expected)


@pytest.mark.parametrize("name", ["D4", "C3 turned", "irreps"])
def test_the_two_maps_make_the_projection(name):
    case, model, x, survey = surveyed(name)
    cut, h = survey.cut(0.5), model.hidden(x)
    layer, action = cut.layers["hidden"], gbias.as_space(case.space).bind(h.shape)
    blocks = {}
    for label, block in action.split(h).items():
        down, up = layer.down[label], layer.up[label]
        assert_close(up @ down, eye(layer.copies[label]).to(up))
        blocks[label] = block @ down.to(block) @ up.to(block)
    with cut.applied(model):
        assert_close(model.hidden(x), action.merge(blocks, h))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_copies_that_carry_nothing_or_are_not_heard_go_first_and_at_no_cost(dtype):
    model = Around((8 * 3,))
    mix = torch.kron(torch.randn(8, 8, dtype=torch.float64) + 2 * eye(8), eye(3))
    first, second, copy_of = model.first, model.head[1], torch.arange(24) // 3
    first.weight.data, first.bias = mix @ (first.weight.data * (copy_of >= 2)[:, None]), None
    second.weight.data = (second.weight.data * (copy_of < 5)) @ mix.inverse()
    x = model.to(dtype).inputs()
    survey, tolerance = gbias.survey(model, x, layers={"hidden": "8x1o"}), 1e4 * torch.finfo(dtype).eps
    assert survey.cut(error=0).layers["hidden"].copies == {"1o": 3}
    for kept in range(2, 9):
        cut, expected = survey.cut(kept / 8), model(x)
        with cut.applied(model):
            change = (model(x) - expected).abs().max()
        assert cut.layers["hidden"].copies == {"1o": kept}
        assert (change < tolerance, cut.error == 0) == (kept >= 3, kept >= 3)


def test_on_white_noise_a_linear_model_has_the_predicted_error_and_stays_within_it():
    group = groups.dihedral(6)
    model, x = linear_g_cnn(group, 3), eye(group.order)
    survey, expected = gbias.survey(model, x, layers={"1": group}), model(x).detach()
    for share in (0.1, 0.3, 0.6):
        cut = survey.cut(error=(within := share * float(expected.square().mean().sqrt())))
        with cut.applied(model):
            assert float((model(x).detach() - expected).square().mean().sqrt()) == pytest.approx(
                cut.error, abs=1e-12
            )
        assert cut.error <= within < survey.cut(cut.share - 1e-6).error


def test_one_threshold_serves_all_layers():
    model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 1))
    survey = gbias.survey(model, torch.randn(80, 6), layers={"1": "3x0e + 3x1o", "3": "6x0e"})
    cut, kept, dropped = survey.cut(0.5), [], []
    for name, layer in survey.layers.items():
        for label, count in cut.layers[name].copies.items():
            kept += layer.balanced[label][:count].tolist()
            dropped += layer.balanced[label][count:].tolist()
    assert min(kept) >= max(dropped)
    assert 7 / 18 <= cut.share <= 0.5


@pytest.mark.parametrize(
    ("name", "drop", "gone"),
    [("irreps", 1, ["1e", "1o"]), ("irreps", ["2E", "1e"], ["1e", "2e"]), ("C5", "k=-2", ["k=2", "k=-2"])],
)
def test_whole_irreps_and_degrees_are_dropped(name, drop, gone):
    case, model, x, survey = surveyed(name)
    cut, layer = survey.cut(drop=drop), survey.layers["hidden"]
    assert cut.layers["hidden"].copies == {
        label: len(v) * (label not in gone) for label, v in layer.balanced.items()
    }
    with cut.applied(model):
        actual = model.hidden(x)
    assert_close(actual, model.hidden(x) - gbias.project(model.hidden(x), case.space, irreps=gone))


def test_what_lies_beyond_a_band_stays():
    band = groups.cyclic(6).limited_to("k=0", "k=1")
    model = Around((2, 6))
    x = model.inputs()
    survey = gbias.survey(model, x, layers={"hidden": band})
    with survey.cut(drop="k=1").applied(model):
        waves = torch.fft.rfft(model.hidden(x))
    assert_close(waves, torch.fft.rfft(model.hidden(x)) * torch.tensor([1, 0, 1, 1]))


def test_the_model_is_untouched_afterwards_even_by_an_error():
    _, model, x, survey = surveyed("D4")
    before, expected = state_of(model), model(x)
    with survey.cut(1).applied(model):
        assert model(x).equal(expected)
    with pytest.raises(KeyError), survey.cut(0.3).applied(model):  # noqa: PT012
        with torch.inference_mode():
            assert not torch.allclose(model(x), expected)
        raise KeyError
    assert state_of(model) == before
    assert model(x).equal(expected)


def test_gbias_itself_sees_the_cut():
    case, model, x, survey = surveyed("irreps")
    cut = survey.cut(0.4)
    with cut.applied(model):
        x.requires_grad_()
        expected = torch.autograd.grad(model(x).sum(), x)[0]
        assert_close(gbias.analyze(model, x, case.space).linearization, expected)
        again = gbias.survey(model, x, layers={"hidden": case.space}).layers["hidden"]
    assert {label: int(v.count_nonzero()) for label, v in again.activations.items()} == cut.layers[
        "hidden"
    ].copies


def test_a_layer_that_works_in_place_and_a_compiled_model_are_cut():
    class Careless(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act, self.last = (
                nn.Linear(4, 4),
                nn.ReLU(inplace=True),
                nn.Linear(4, 1, bias=False),
            )

        def forward(self, x):
            self.act(h := self.first(x))
            return self.last(h)

    model, x = Careless(), torch.randn(30, 4)
    cut, compiled = gbias.survey(model, x, layers={"act": "4x0e"}).cut(0), torch.compile(model, backend="eager")
    expected = compiled(x)
    with cut.applied(compiled):
        assert max(model(x).abs().max(), compiled(x).abs().max()) < 1e-7
    assert compiled(x).equal(expected)


def test_a_cut_for_another_model_is_refused():
    _, model, x, survey = surveyed("D4")
    cut = survey.cut(0.5)
    with cut.applied(twin := copy.deepcopy(model).float()):
        twin(x.float())
    with pytest.raises(ValueError, match="not those that were surveyed"), cut.applied(Around((2, 8))):
        pass
    with (
        pytest.raises(ValueError, match=r"another model\..* 'hidden' matches no module"),
        cut.applied(nn.Linear(2, 2)),
    ):
        pass
    wider = Around((3, 8))
    source = dataclasses.replace(
        cut.layers["hidden"].layer.source, sample=(), state={}
    )  # as of a sharded model
    vars(cut.layers["hidden"])["layer"] = dataclasses.replace(cut.layers["hidden"].layer, source=source)
    with pytest.raises(ValueError, match=r"held 2xA1 .* holds 3xA1"), cut.applied(wider):
        wider(wider.inputs())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either keep="),
        ({"keep": 0.5, "error": 1}, "either keep="),
        ({"keep": 50}, "from 0 to 1"),
        ({"error": -1}, "0 or more"),
        ({"keep": 0.5, "by": "size"}, "by must be one of"),
        ({"drop": 7}, "no layer holds 7"),
        ({"drop": "E1", "error": 1e-9}, "drop= alone"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        surveyed("D4")[-1].cut(**arguments)
