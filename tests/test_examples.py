import re
from pathlib import Path

import pytest
from matplotlib.image import imread

from tests.programs import output_of


def test_the_demo_shows_the_spectrum_narrow(tmp_path):
    output = output_of("examples/demo.py", "--steps", "100", "--figure", tmp_path / "demo.png")
    figures = re.findall(r"accuracy ([\d.]+)%, effective rank (\d+) -> (\d+)", output)
    (accuracy, before, after), (_, _, mlp_after) = ([float(figure) for figure in row] for row in figures)
    assert accuracy > 90
    assert after < min(before, mlp_after)
    assert imread(tmp_path / "demo.png").std() > 0
    assert "Plain MLP" in Path(output.splitlines()[-1].partition("browser: ")[2]).read_text(encoding="utf-8")


def test_the_e3nn_example_settles_on_one_vector():
    ranks = re.findall(r"effective rank ([\d.]+)\n", output_of("examples/e3nn_attach.py"))
    assert float(ranks[0]) > 10
    assert float(ranks[-1]) == pytest.approx(3, abs=0.3)


def quick_run(name, folder, figures=1, may_warn=False):
    output = output_of(f"examples/{name}.py", "--quick", "--out", folder, may_warn=may_warn)
    assert sum(imread(path).std() > 0 for path in folder.glob("*.png")) == figures
    return output


def test_the_g_cnn_has_less_fourier_norm_than_the_fully_connected_network_in_every_figure(tmp_path):
    # So short a run need not fit the data.
    output = quick_run("paper_figures", tmp_path, figures=6, may_warn=True)
    ours, baseline = (
        [float(norm.replace(",", "")) for norm in re.findall(rf"\| {name} \| ([\d,.]+)", output)]
        for name in ("G-CNN", "Fully connected")
    )
    assert [low < high for low, high in zip(ours, baseline, strict=True)] == [True] * 6


def test_only_full_width_filters_reach_the_least_norm(tmp_path):
    rows = re.findall(r"\| 1 channel \| [^|]+ \| ([\d.e-]+)", quick_run("open_problems", tmp_path))
    narrow, full, three_classes = map(float, rows)
    assert narrow > 20 > 5 > max(full, three_classes)


def test_on_so3_the_g_cnns_have_low_rank(tmp_path):
    *ours, baseline = map(int, re.findall(r"effective rank (\d+)", quick_run("so3_corollary", tmp_path)))
    assert max(ours) < baseline / 2


@pytest.mark.parametrize("name", ["sphere_mnist", "spherical_cnn"])
def test_the_networks_on_the_sphere_learn_the_digits(name, tmp_path):
    # So short a run need not fit every digit.
    output = quick_run(name, tmp_path, may_warn=name == "sphere_mnist")
    assert float(re.findall(r"Test accuracy ([\d.]+)%", output)[0]) > 90


def test_only_the_trained_g_cnn_compresses(tmp_path):
    pattern = r"\(([\d.]+)%\).*accuracy ([\d.]+)% -> ([\d.]+)%"
    untrained, (share, before, after) = (
        map(float, row) for row in re.findall(pattern, quick_run("compress", tmp_path))
    )
    assert next(untrained) > 50 > 10 > share
    assert min(before, after) > 90


def test_the_penalty_lowers_the_effective_rank(tmp_path):
    plain, penalised = map(float, re.findall(r"penalty \| ([\d.]+)", quick_run("penalty", tmp_path)))
    assert penalised < 0.7 * plain


def test_a_few_irreps_carry_the_product(tmp_path):
    output = quick_run("multiplication", tmp_path)
    kept, removed = map(float, re.findall(r"those +([\d.e-]+)", output))
    assert int(output.split()[0]) < 21
    assert kept < 0.1 < 0.9 < removed


def test_few_gaussian_starts_meet_the_condition():
    rows = re.findall(r"\| (\d+) \| ([\d.e-]+) \|\n", output_of("examples/gaussian_starts.py", "--quick"))
    assert len(rows) == 5
    assert all(abs(int(count) - float(expected)) <= 3 * float(expected) ** 0.5 for count, expected in rows)
