import gc
import pickle

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import gbias
from gbias import groups, spaces
from tests.reference import assert_close, state_of
from tests.widths.cases import (
    BUILDERS,
    Around,
    assert_same_values,
    dense_moments,
    linear_g_cnn,
    pixels,
    repeated,
    root,
    surveyed,
)


@pytest.mark.parametrize("name", BUILDERS)
def test_the_values_are_those_of_the_dense_matrices(name):
    case, model, x, survey = surveyed(name)
    a, b = map(root, dense_moments(case, model, x))
    for kind, matrix in {"activations": a, "gradients": b, "balanced": a @ b}.items():
        assert_close(repeated(survey.layers["hidden"], kind), torch.linalg.svdvals(matrix))
    assert (survey.layers["hidden"].channels, survey.samples) == (len(a), len(x))
    values = torch.linalg.svdvals(a @ b)
    assert survey.layers["hidden"].effective_rank == pytest.approx(
        float(values.sum() ** 2 / values.square().sum())
    )


@pytest.mark.parametrize("name", ["D4", "C5", "Q8"])
def test_each_value_has_its_irreps_label(name):
    case, model, x, survey = surveyed(name)
    a = root(dense_moments(case, model, x)[0]).to(torch.complex128)
    for irrep in case.space.irreps:
        projector = torch.einsum("g,gij->ij", irrep.character().conj().to(a), case.matrices.to(a))
        values = (
            torch.linalg.svdvals(projector @ a)[: 2 * irrep.dim**2 : irrep.dim] * irrep.dim / len(case.matrices)
        )
        assert_close(survey.layers["hidden"].activations[irrep.label], values)


@pytest.mark.parametrize("name", ["Q8", "irreps", "escnn C8", "p4m", "tokens"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_neither_the_batches_nor_the_shards_nor_the_precision_matter(name, dtype, tolerance):
    case, model, x, whole = surveyed(name)
    model, x, layers = model.to(dtype), x.to(dtype), {"hidden": case.space}
    before = state_of(model)
    assert_same_values(gbias.survey(model, iter(x.split([1, 40, 7, 12])), layers=layers), whole, tolerance)
    first, *others = (gbias.survey(model, DataLoader(part, 9), layers=layers) for part in x.split([25, 15, 20]))
    assert_same_values(first.merge(*others), whole, tolerance)
    assert state_of(model) == before


def test_several_outputs_are_summed_and_many_are_estimated():
    case, model, x, survey = surveyed("D4", 3, output="all")
    assert_close(
        repeated(survey.layers["hidden"], "gradients"),
        torch.linalg.svdvals(root(dense_moments(case, model, x)[1])),
    )
    model = Around(case.shape, 40)
    x = model.inputs(4000)
    survey = gbias.survey(model, DataLoader(x, 500), layers={"hidden": case.space}, output="all")
    expected = torch.linalg.svdvals(root(dense_moments(case, model, x)[1]))
    assert_close(repeated(survey.layers["hidden"], "gradients"), expected, 0.04)
    assert "random sum" in survey.notes[-1]


@pytest.mark.parametrize("group", [groups.dihedral(5), groups.quaternion(), groups.cyclic(6)], ids=str)
def test_on_white_noise_a_linear_g_cnn_has_the_singular_values_of_beta(group):
    model = linear_g_cnn(group, 3)
    x = torch.eye(group.order, dtype=torch.float64)  # Its second moment is exactly white.
    beta = gbias.spectrum(model(x).detach().view(1, -1), group).singular_values
    survey = gbias.survey(model, x, layers={"0": group, "1": group})
    for layer in survey.layers.values():
        for label, values in layer.balanced.items():
            assert_close(values * group.order, beta[label][0])


def commuting(case):
    """A random invertible matrix that mixes and rescales copies."""
    noise = torch.randn(case.matrices.shape[1:], dtype=torch.float64)
    return torch.matrix_exp(2 * (case.matrices @ noise @ case.matrices.mT).mean(0))


@pytest.mark.parametrize("name", ["Q8 turned", "C3 turned", "irreps"])
def test_mixing_the_copies_and_undoing_it_changes_no_balanced_value(name):
    case, model, x, before = surveyed(name)
    mix, first, second = commuting(case), model.first, model.head[1]
    first.weight.data, first.bias.data = mix @ first.weight.data, mix @ first.bias.data
    second.weight.data = second.weight.data @ mix.inverse()
    after = gbias.survey(model, x, layers={"hidden": case.space})
    old, new = (each.layers["hidden"] for each in (before, after))
    for label, values in old.balanced.items():
        assert_close(new.balanced[label], values)
    assert not torch.allclose(repeated(new, "activations"), repeated(old, "activations"), 0.1)


def test_a_small_value_keeps_its_digits():
    model = nn.Sequential(nn.Identity(), nn.Linear(3, 3, bias=False)).double()
    turn = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    scales = torch.tensor([1, 1e-3, 1e-5], dtype=torch.float64)
    model[1].weight.data = scales[:, None] * turn
    survey = gbias.survey(
        model, 3**0.5 * scales[:, None].repeat(4, 1) * turn.repeat(4, 1), layers={"0": "3x0e"}, output="all"
    )
    torch.testing.assert_close(survey.layers["0"].balanced["0e"], scales**2, rtol=1e-5, atol=0)


def test_a_signal_on_the_sphere_is_one_site_in_its_own_inner_product():
    sphere = spaces.sphere(2)
    model = Around((2, *sphere.grid_shape))
    x = model.inputs()
    layer = gbias.survey(model, x, layers={"hidden": sphere}).layers["hidden"]
    h = model.hidden(model.first(x)).detach().requires_grad_()
    y = torch.autograd.grad(model.head(h).sum(), h)[0] / sphere.weights()
    a, b = (sphere.transform(v.detach())[..., 4:].mT.flatten(0, 1) / (5 * len(x)) ** 0.5 for v in (h, y))
    assert_close(layer.balanced["l=2"], torch.linalg.svdvals(a @ b.T)[:2])


def test_images_of_several_sizes_and_calls_of_one_module_are_all_sites():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Conv2d(1, 3, 1), relu, nn.Conv2d(3, 3, 1), relu, nn.AdaptiveAvgPool2d(1)).double()
    batches = [torch.randn(2, 1, size, size, dtype=torch.float64) for size in (3, 5)]
    survey = gbias.survey(model, iter(batches), layers={"1": "p4"}, output=0)
    rows = torch.cat([pixels(2)(model[:end](x)) for x in batches for end in (2, 4)]).detach()
    assert (survey.layers["1"].sites, list(survey.layers)) == (2 * 2 * (9 + 25), ["1"])
    assert_close(repeated(survey.layers["1"], "activations"), torch.linalg.svdvals(rows) / len(rows) ** 0.5)


def test_it_needs_no_depth_and_no_gradient_at_the_input():
    model = nn.Sequential(nn.Embedding(50, 6), nn.GRUCell(6, 4), nn.Linear(4, 1)).requires_grad_(False)
    survey = gbias.survey(model, torch.arange(50), layers={"0": "C6"})
    assert survey.layers["0"].channels == 6


def test_what_is_kept_does_not_grow_with_the_data():
    case, model, x, _ = surveyed("D4")
    sizes = [
        len(pickle.dumps(gbias.survey(model, iter([x] * count), layers={"hidden": case.space})))
        for count in (2, 9)
    ]
    assert sizes[1] <= sizes[0] + 8


@pytest.mark.slow
def test_no_batch_leaves_a_tensor_behind_even_for_the_collector(monkeypatch):
    monkeypatch.setattr("gbias.widths._surveyor._ENTRIES_KEPT", 0)  # But for the inputs that measure a cut.
    case, model, x, _ = surveyed("p4m")
    counts = []

    def batches():
        for _ in range(6):
            counts.append(sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects()))
            yield x

    gc.disable()
    try:
        gbias.survey(model, batches(), layers={"hidden": case.space}, progress=False)
    finally:
        gc.enable()
    assert len(set(counts[2:])) == 1, counts


def test_too_few_sites_are_reported():
    model = Around((40,))
    with pytest.warns(gbias.GbiasWarning, match="Too few sites for the width of 'hidden': 10, where 160"):
        survey = gbias.survey(model, model.inputs(10), layers={"hidden": "40x0e"})
    assert survey.layers["hidden"].activations["0e"].count_nonzero() == 10
    assert "Too few sites" in str(survey.cut(0.5))
    assert "too small" in gbias.survey(model, model.inputs(100), layers={"hidden": "40x0e"}).notes[0]
    assert gbias.survey(model, model.inputs(160), layers={"hidden": "40x0e"}).notes == ()


def test_bad_data_gets_a_clear_message():
    case, model, x, survey = surveyed("D4")
    layers = {"hidden": case.space}
    with pytest.raises(ValueError, match="inputs has no batch"):
        gbias.survey(model, DataLoader(x[:0]), layers=layers)
    with pytest.raises(ValueError, match="In batch 1, the output has NaN"):
        gbias.survey(model, iter([x, x * torch.nan]), layers=layers)
    with pytest.raises(ValueError, match="different weights"):
        survey.merge(surveyed("D4")[-1])
    with pytest.raises(ValueError, match="different outputs"):
        survey.merge(gbias.survey(model, x, layers=layers, output=torch.tanh))
    with pytest.raises(ValueError, match=r"holds 2xA1 .* in one place, and 2xk=0"):
        survey.merge(gbias.survey(model, x, layers={"hidden": "C8"}))
    nn.init.zeros_(model.first.weight), nn.init.zeros_(model.first.bias)
    with pytest.warns(gbias.GbiasWarning, match="In 'hidden' the activations are all zero"):
        survey = gbias.survey(model, x, layers=layers)
    assert survey.layers["hidden"].effective_rank == 0
    with pytest.raises(ValueError, match="Every value is zero"):
        survey.cut(0.5)
