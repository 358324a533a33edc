import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.programs import curves, output_of, quick_run, run_program

pytestmark = pytest.mark.slow


def effective_rank(values, depth):
    """Of singular values that are drawn as shares of norm(2)."""
    assert np.square(values).sum() == pytest.approx(1, abs=1e-4)
    return (values ** (2 / depth)).sum() ** (depth / (depth - 1))


def test_the_demos_intervals_and_picture_follow_from_its_seeds(tmp_path):
    arguments = "--steps", "50", "--seeds", "2", "--figure", tmp_path / "demo.png"
    output, saved = run_program("examples/demo.py", *arguments)
    *by_step, differences = saved["demo.png"].axes
    for axes, bars in zip(by_step, (differences.containers[:4], differences.containers[4:]), strict=True):
        name, pattern = axes.get_title(), r"labels, seed \d: effective rank (\d+) -> (\d+).* ([\d.]+)% held out"
        true, shuffled = (
            np.array(re.findall(f"{name}, {kind} {pattern}", output), float) for kind in ("true", "shuffled")
        )
        assert true[:, 2].max() > 75 > shuffled[:, 2].max()
        assert true[:, 0].tolist() == shuffled[:, 0].tolist() != true[:, 1].tolist()
        for line, seeds in zip(axes.lines, (true, shuffled), strict=False):
            assert line.get_ydata()[[0, -1]] == pytest.approx(seeds[:, :2].mean(0), abs=0.51)
        rows = np.array(re.findall(rf"{name} \|.* (\S+) \| (\S+) to ([-\d]+)", output), float)
        # With two seeds, half a unit of rounding moves an end by up to 13.
        assert rows[0, 1:] == pytest.approx(
            stats.ttest_rel(true[:, 1], true[:, 0]).confidence_interval(), abs=15
        )
        assert rows[1, 0] == pytest.approx(true[:, 1].mean() - shuffled[:, 1].mean(), abs=1.5)
        drawn = [bar.lines[2][0].get_segments()[0][:, 0] for bar in bars]
        assert np.array(drawn) == pytest.approx(rows[:, 1:], abs=0.51)
    assert rows[:3, 0].max() < -100  # The MLP is far below each of its controls.
    large, small = (int(n.replace(",", "")) for n in re.search(r"parameters +(\S+) +(\S+)", output).groups())
    assert small < 0.6 * large
    before, after = map(float, re.search(r"([\d.]+)% before, ([\d.]+)% after", output).groups())
    assert after > before - 10
    assert Path(output.splitlines()[-1].partition("browser: ")[2]).is_file()


def test_the_e3nn_example_settles_on_one_vector():
    ranks = re.findall(r"effective rank ([\d.]+)\n", output_of("examples/e3nn_attach.py"))
    assert float(ranks[0]) > 10
    assert float(ranks[-1]) == pytest.approx(3, abs=0.3)


def test_the_g_cnn_has_less_fourier_norm_than_the_fully_connected_network_in_every_figure(tmp_path):
    # So short a run need not fit the data.
    output, figures = run_program("examples/paper_figures.py", "--quick", "--out", tmp_path, may_warn=True)
    rows = re.findall(r"\| (\S+) \| ([^|]+) \| ([\d,.]+) [^|]+ \| ([\d,.]+)", output.replace(",", ""))
    norms = {(name, network): list(map(float, pair)) for name, network, *pair in rows}
    assert (len(figures), len(norms)) == (6, 18)
    for (name, network), printed in norms.items():
        assert norms[name, "G-CNN"][0] < norms[name, "Fully connected"][0]
        panels = {axes.get_title().split()[0]: curves(axes) for axes in figures[f"figure-{name}.png"].axes}
        assert [panels[space][network][-1] for space in ("Fourier", "Real")] == pytest.approx(
            printed, rel=0.005
        )


def test_each_framework_descends_to_the_optimum_for_its_own_prices(tmp_path):
    output, figure = quick_run("prices", tmp_path)
    prices = [axes.get_title().partition("prices ")[2] for axes in figure.axes]
    assert prices == ["1.00, 1.73, 2.24", "3.46, 2.45, 1.73", "1.00, 1.00, 1.00"]
    descent, adam = (
        list(map(float, re.findall(rf"{name} \| ([\d.e-]+)", output))) for name in ("limit", "Adam")
    )
    assert max(descent) < 10 < min(adam)
    for axes in figure.axes:
        assert axes.lines[0].get_ydata() == pytest.approx([bar.get_height() for bar in axes.patches], abs=0.15)


def test_only_full_width_filters_reach_the_least_norm(tmp_path):
    output, figure = quick_run("open_problems", tmp_path)
    rows = re.findall(r"\| (\d channels?) \| (\d+) ([^|]+) \| ([\d.e-]+)", output)
    narrow, full, three_classes = (float(row[-1]) for row in rows if row[0] == "1 channel")
    assert narrow > 20 > 5 > max(full, three_classes)
    assert [
        (label, int(size), axis, pytest.approx(float(excess), rel=0.005)) for label, size, axis, excess in rows
    ] == [
        (line.get_label(), size, axes.get_xlabel(), 100 * (ratio - 1))
        for axes in figure.axes
        for line in axes.lines
        for size, ratio in line.get_xydata()
    ]


def test_on_so3_the_g_cnns_have_low_rank(tmp_path):
    output, figure = quick_run("so3_corollary", tmp_path)
    *ours, baseline = ranks = list(map(int, re.findall(r"effective rank (\d+)", output)))
    assert max(ours) < baseline / 2
    dims = np.repeat(np.arange(1, 14, 2), np.arange(1, 14, 2))
    for axes, depth, rank in zip(figure.axes, (2, 3, 4, 3), ranks, strict=True):
        last = np.array([line.get_ydata()[-1] for line in axes.lines])
        assert effective_rank(np.repeat(last, dims), depth) == pytest.approx(rank, abs=0.51)
        assert f"depth {depth}\neffective rank {rank} of 455" in axes.get_title()


def test_the_g_cnn_on_the_sphere_learns_the_digits(tmp_path):
    # So short a run need not fit every digit.
    output, figure = quick_run("sphere_mnist", tmp_path, may_warn=True)
    accuracy = re.search(r"Test accuracy ([\d.]+)%", output)[1]
    assert float(accuracy) > 90
    assert figure.get_suptitle().endswith(f"{accuracy}%")
    degrees, values = figure.axes[-1].lines[1].get_xydata().T
    rank = float(re.search(r"effective rank, of \S+ +([\d.]+)", output)[1])
    assert effective_rank(np.repeat(values, 2 * degrees.astype(int) + 1), 2) == pytest.approx(rank, rel=0.005)


def test_the_spherical_cnn_learns_the_digits(tmp_path):
    output, figure = quick_run("spherical_cnn", tmp_path)
    accuracy, *ranks = map(float, re.search(r"([\d.]+)%, effective rank (\d+) -> (\d+)", output).groups())
    assert accuracy > 90
    by_step, by_degree = map(curves, figure.axes)
    # The text has the lower of the two middle samples, and the picture their mean.
    assert by_step["median and range of digits"][[0, -1]] == pytest.approx(ranks, rel=0.05)
    leading = re.findall(r"l=(\d+) +\d+ +([\d.]+)% +([\d.]+)%", output)
    degrees, *shares = np.array(leading, dtype=float).T
    for name, printed in zip(("after training", "chance"), shares, strict=True):
        assert 100 * by_degree[name][degrees.astype(int)] == pytest.approx(printed, abs=0.051)


def test_only_the_trained_g_cnn_compresses(tmp_path):
    output, figure = quick_run("compress", tmp_path)
    pattern = r"\(([\d.]+)%\).*accuracy ([\d.]+)% -> ([\d.]+)%"
    untrained, (share, before, after) = (map(float, row) for row in re.findall(pattern, output))
    assert next(untrained) > 50 > 10 > share
    assert min(before, after) > 90
    large = {axes.get_title(): (curves(axes)["measured"] > 1e-3).sum() for axes in figure.axes}
    assert 0 < large["Trained"] < large["Untrained"] / 5


def test_the_penalty_lowers_the_effective_rank(tmp_path):
    output, figure = quick_run("penalty", tmp_path)
    plain, penalised = map(float, re.findall(r"penalty \| ([\d.]+)", output))
    assert penalised < 0.7 * plain
    by_step, *planes = figure.axes[:3]
    assert [line.get_ydata()[-1] for line in by_step.lines[:2]] == pytest.approx([plain, penalised], rel=0.005)
    names = [text.get_text() for text in by_step.get_legend().get_texts()]
    assert names == [*(axes.get_title() for axes in planes), "chance"]
    plain, penalised = (axes.collections[0].get_array() for axes in planes)
    assert [plain.sum(), penalised.sum()] == pytest.approx([1, 1], abs=0.01)
    assert (penalised**2).sum() > (plain**2).sum()


def test_a_few_irreps_carry_the_product(tmp_path):
    output, figure = quick_run("multiplication", tmp_path)
    kept, removed = map(float, re.findall(r"those +([\d.e-]+)", output))
    count, share = map(int, re.match(r"(\d+) of .* with (\d+)%", output).groups())
    assert count < 21
    assert kept < 0.1 < 0.9 < removed
    by_step, energies = figure.axes[:2]
    ranks, chance = (line.get_ydata() for line in by_step.lines)
    assert ranks[-1] < ranks[0] == pytest.approx(chance[0], rel=0.1)
    last = energies.collections[0].get_array()[:-1, -1]
    assert 100 * np.sort(last)[-count:].sum() == pytest.approx(share, abs=0.51)


def test_few_gaussian_starts_meet_the_condition():
    rows = re.findall(r"\| (\d+) \| ([\d.e-]+) \|\n", output_of("examples/gaussian_starts.py", "--quick"))
    assert len(rows) == 5
    assert all(abs(int(count) - float(expected)) <= 3 * float(expected) ** 0.5 for count, expected in rows)


def test_turned_molecules_leave_less_of_the_forces_above_degree_1(tmp_path):
    output, figure = quick_run("learned_rotations", tmp_path)
    rows = re.findall(r"forces, % in degree 1: .* -> ([\d.]+) .* Above it: ([\d.]+)", output)
    shares, (as_given, turned) = np.array(rows, dtype=float).T
    assert turned < as_given
    drawn = [curves(axes)["degree 1"][-1] for axes in figure.axes if axes.get_title().endswith("forces")]
    assert drawn == pytest.approx(shares, rel=0.005)
    assert min(shares) > 90


def test_dinov2_is_drawn_beside_an_untrained_one(tmp_path):
    output, figure = quick_run("pretrained_symmetry", tmp_path)
    rows = re.findall(r"layer.\d +([\d.]+) +\S+ to \S+ +([\d.]+) +([\d.]+) +([\d.]+)", output)
    drawn = curves(figure.axes[0])
    names = ("pretrained", "untrained", "pretrained, fitted", "untrained, fitted")
    assert pytest.approx(np.array(rows, dtype=float), rel=0.005) == np.array([drawn[name] for name in names]).T
