import io

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import gbias
from gbias import groups, report
from tests.reference import assert_close
from tests.runs.cases import AWKWARD, record_run


def drawn(plot, *arguments, **options):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return ax


def heat(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_training_curves_are_medians_beside_chance(tmp_path):
    first, second = record_run(tmp_path / "_first.gbias"), record_run()
    ax = drawn(report.plot_training, {"_first": tmp_path / "_first.gbias", AWKWARD[-12:]: second}, depth=5)
    assert_close(
        ax.lines[0].get_ydata(), [r.spectrum.effective_rank(0.4).median().item() for r in first.history], 1e-6
    )
    assert ax.lines[2].get_ydata()[0] == np.median(first.history[0].spectrum.chance.effective_rank(0.4))
    assert len(ax.get_legend().get_texts()) == 3
    ax = drawn(report.plot_training, second.history, "norm", layer="middle")
    assert_close(
        ax.lines[0].get_ydata(), torch.stack([r.layers["middle"].norm.median() for r in second.history])
    )


def test_the_heat_maps_hold_the_mean_energies():
    history = record_run(layer=AWKWARD).history
    last = history[-1].layers[AWKWARD].spectrum.energy().mean(0)
    by_step = heat(drawn(report.plot_irreps, history, layer=AWKWARD, irreps=3))
    assert_close(by_step.sum(0), np.ones(3), 1e-3)
    assert all(np.isclose(last, share, rtol=1e-5).any() for share in by_step[:3, -1])
    assert np.allclose(heat(drawn(report.plot_layers, history, irreps=99))[1], last, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape"), [("p1", (6, 7)), ("p2", (5, 8)), ("p4m", (7, 7)), ("p4m", (6, 6))])
def test_the_frequency_plane_is_the_power_of_the_fft(tmp_path, name, shape):
    x = torch.randn(1, *shape, dtype=torch.float64)
    copies = [side.rot90(k, (1, 2)) for side in (x, x.flip(2)) for k in range(4)] if name == "p4m" else [x]
    power = torch.fft.fft2(torch.cat(copies)).abs().square().mean(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(x.numel(), 1)).double()
    model[1].weight.data = x.flatten(1)
    with gbias.attach(model, name, path=tmp_path / "run"):
        model(x)
    for source in (gbias.spectrum(x, name), tmp_path / "run"):
        assert_close(
            heat(drawn(report.plot_frequencies, source)), torch.fft.fftshift(power / power.sum()), 1e-3
        )


@pytest.mark.parametrize("name", ["S4", "C28 x C28 x D4"])
def test_singular_values_are_all_drawn_with_few_labels(name):
    spectrum = gbias.spectrum(torch.randn(1, gbias.as_group(name).order), name)
    ax = drawn(report.plot_singular_values, spectrum)
    expected = torch.cat(list(spectrum.singular_values.values()), dim=1)[0] / spectrum.norm(2)
    assert_close(np.sort(ax.lines[1].get_ydata()), expected.sort().values, 1e-5)
    assert len(ax.get_xticklabels()) < 12


def test_blocks_lie_down_the_diagonal():
    group, x = groups.dihedral(3), torch.randn(6, dtype=torch.float64)
    expected = torch.block_diag(
        *(torch.einsum("u,uij->ij", x + 0j, irrep.matrices()).abs() for irrep in group.irreps)
    )
    assert_close(np.nan_to_num(heat(drawn(report.plot_blocks, x, group))), expected, 1e-3)


def test_uncertainty_draws_rank_against_support():
    ax = drawn(report.plot_uncertainty, {"coset": [1, 0, 0, 1, 0, 0], "noise": torch.randn(2, 6)}, "C6")
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 6], [6, 1]], [[2, 3]], [[6, 6]] * 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: report.plot_training(record_run(), layer="last"), ValueError, "No layer 'last'.*'middle'"),
        (lambda: report.plot_training(record_run(), "loss"), ValueError, "one of"),
        (lambda: report.plot_training([]), ValueError, "no records"),
        (lambda: report.plot_irreps(5), TypeError, "a probe"),
        (lambda: report.plot_frequencies(gbias.spectrum(torch.ones(1, 8), "D4")), ValueError, "translations"),
        (lambda: report.plot_blocks(torch.ones(2, 8), "D4"), ValueError, r"x\[0\]"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_records_that_a_checkpoint_left_behind_are_not_drawn():
    first, second = record_run(steps=10).history, record_run(steps=4).history
    ax = drawn(report.plot_training, [*first, second[1]])
    assert ax.lines[0].get_xydata().tolist() == [
        [0, first[0].summary().median],
        [3, second[1].summary().median],
    ]
