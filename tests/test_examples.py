import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.programs import ROOT, curves, quick_run, run_example

pytestmark = pytest.mark.slow


def effective_rank(values, depth):
    """Of singular values that are drawn as shares of norm(2)."""
    assert np.square(values).sum() == pytest.approx(1, abs=1e-4)
    return (values ** (2 / depth)).sum() ** (depth / (depth - 1))


def test_the_demos_intervals_and_picture_follow_from_its_seeds(tmp_path):
    arguments = "--steps", "50", "--seeds", "2", "--figure", tmp_path / "demo.png"
    found, saved = run_example("demo", *arguments)
    *by_step, differences = saved["demo.png"].axes
    for axes, bars in zip(by_step, (differences.containers[:4], differences.containers[4:]), strict=True):
        seeds, comparisons = (found[part][axes.get_title()] for part in ("seeds", "comparisons"))
        true, shuffled = (np.array(seeds[kind]) for kind in ("true labels", "shuffled labels"))
        assert true[:, 2].max() > 0.75 > shuffled[:, 2].max()
        assert true[:, 0].tolist() == shuffled[:, 0].tolist() != true[:, 1].tolist()
        for line, rows in zip(axes.lines, (true, shuffled), strict=False):
            assert line.get_ydata()[[0, -1]] == pytest.approx(rows[:, :2].mean(0), abs=0.01)
        paired = stats.ttest_rel(true[:, 1], true[:, 0]).confidence_interval()
        assert comparisons["untrained"].interval == pytest.approx(paired, abs=0.01)
        difference = true[:, 1].mean() - shuffled[:, 1].mean()
        assert comparisons["shuffled labels"].difference == pytest.approx(difference, abs=0.01)
        drawn = [bar.lines[2][0].get_segments()[0][:, 0] for bar in bars]
        assert np.array(drawn) == pytest.approx(np.array([each.interval for each in comparisons.values()]))
    for control in ("untrained", "shuffled labels", "shuffled weights"):
        assert found["comparisons"]["Plain MLP"][control].difference < -100
    (large, small), (before, after) = found["shrunk"]["parameters"], found["shrunk"]["accuracy"]
    assert small < 0.6 * large
    assert after > before - 0.1
    assert Path(found["page"]).is_file()


def test_the_gallery_lists_every_script_and_each_runs_its_main():
    sources = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*.py")}
    scripts = {name: text for name, text in sources.items() if "\ndef main(" in text}
    gallery = (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    assert set(re.findall(r"(?m)^\| `(\w+\.py)", gallery)) == set(scripts)
    assert all(text.endswith('if __name__ == "__main__":\n    main()\n') for text in scripts.values())


def test_the_e3nn_example_settles_on_one_vector():
    ranks = run_example("e3nn_attach vector")[0]["effective rank"]
    assert ranks[0] > 10
    assert ranks[-1] == pytest.approx(3, abs=0.3)


def test_the_g_cnn_has_less_fourier_norm_than_the_fully_connected_network_in_every_figure(tmp_path):
    # So short a run need not fit the data.
    found, pictures = run_example("paper_figures", "--quick", "--out", tmp_path, may_warn=True)
    assert len(pictures) == 6
    assert [len(networks) for networks in found.values()] == [3] * 6
    for name, networks in found.items():
        assert np.median(networks["G-CNN"]["Fourier"]) < np.median(networks["Fully connected"]["Fourier"])
        for axes in pictures[f"figure-{name}.png"].axes:
            space = axes.get_title().split()[0]
            for network, norms in networks.items():
                assert curves(axes)[network][-1] == pytest.approx(np.median(norms[space]), rel=1e-5)


def test_each_framework_descends_to_the_optimum_for_its_own_prices(tmp_path):
    found, picture = quick_run("prices", tmp_path)
    squares = {"G-CNN": [1, 3, 5], "e3nn": [12, 6, 3], "escnn": [1, 1, 1]}
    for axes, (name, expected) in zip(picture.axes, squares.items(), strict=True):
        assert found[name]["prices"] == pytest.approx(np.sqrt(expected), abs=0.005)
        descent, adam = (
            found[name][training]["per cent above"] for training in ("descent to the limit", "Adam")
        )
        assert max(descent) < 10 < min(adam)
        assert axes.lines[0].get_ydata() == pytest.approx([bar.get_height() for bar in axes.patches], abs=0.15)


def test_only_full_width_filters_reach_the_least_norm(tmp_path):
    found, picture = quick_run("theorem_limits filters", tmp_path)
    medians = {name: {size: np.median(seeds) for size, seeds in row.items()} for name, row in found.items()}
    assert medians["1 channel"][1] > 1.2 > 1.05 > max(medians["1 channel"][60], medians["classes"][3])
    lines = [line for axes in picture.axes for line in axes.lines]
    for line, row in zip(lines, medians.values(), strict=True):
        assert dict(line.get_xydata().tolist()) == pytest.approx(row)


def test_few_gaussian_starts_meet_the_condition():
    found, _ = run_example("theorem_limits starts", "--quick")
    assert len(found) == 5
    assert all(abs(row["count"] - row["expected"]) <= 3 * row["expected"] ** 0.5 for row in found.values())


def test_on_so3_the_g_cnns_have_low_rank(tmp_path):
    found, picture = quick_run("so3_corollary noise", tmp_path)
    *ours, baseline = ranks = [row["effective rank"] for row in found.values()]
    assert max(ours) < baseline / 2
    dims = np.repeat(np.arange(1, 14, 2), np.arange(1, 14, 2))
    for axes, depth, rank in zip(picture.axes, (2, 3, 4, 3), ranks, strict=True):
        last = np.array([line.get_ydata()[-1] for line in axes.lines])
        assert effective_rank(np.repeat(last, dims), depth) == pytest.approx(rank, abs=0.01)
        assert f"depth {depth}\neffective rank {rank:.0f} of 455" in axes.get_title()


def test_the_g_cnn_on_the_sphere_learns_the_digits(tmp_path):
    # So short a run need not fit every digit.
    found, picture = quick_run("so3_corollary digits", tmp_path, may_warn=True)
    assert found["accuracy"] > 0.9
    assert picture.get_suptitle().endswith(f"{found['accuracy']:.1%}")
    degrees, values = picture.axes[-1].lines[1].get_xydata().T
    drawn = effective_rank(np.repeat(values, 2 * degrees.astype(int) + 1), 2)
    assert drawn == pytest.approx(found["effective rank at p = 1"], rel=0.005)


def test_the_spherical_cnn_learns_the_digits(tmp_path):
    found, picture = quick_run("e3nn_attach sphere", tmp_path)
    assert found["accuracy"] > 0.9
    by_step, by_degree = map(curves, picture.axes)
    # The figure is the lower of the two middle samples, and the picture has their mean.
    assert by_step["median and range of digits"][[0, -1]] == pytest.approx(found["effective rank"], rel=0.05)
    assert by_degree["after training"] == pytest.approx(found["energy"])
    assert by_degree["chance"] == pytest.approx(found["energy by chance"], abs=5e-4)


def test_only_the_trained_g_cnn_compresses(tmp_path):
    found, picture = quick_run("low_rank compress", tmp_path)
    assert found["Untrained"]["share kept"] > 0.5 > 0.1 > found["Trained"]["share kept"]
    assert min(found["Trained"]["accuracy before"], found["Trained"]["accuracy after"]) > 0.9
    large = {axes.get_title(): (curves(axes)["measured"] > 1e-3).sum() for axes in picture.axes}
    assert 0 < large["Trained"] < large["Untrained"] / 5


def test_the_penalty_lowers_the_effective_rank(tmp_path):
    found, picture = quick_run("low_rank penalty", tmp_path)
    (plain,), (penalised,) = (found[name]["effective rank"] for name in ("No penalty", "With the penalty"))
    assert penalised < 0.7 * plain
    by_step, *planes = picture.axes[:3]
    assert [line.get_ydata()[-1] for line in by_step.lines[:2]] == pytest.approx([plain, penalised], rel=0.005)
    names = [text.get_text() for text in by_step.get_legend().get_texts()]
    assert names == [*(axes.get_title() for axes in planes), "chance"]
    plain, penalised = (axes.collections[0].get_array() for axes in planes)
    assert [plain.sum(), penalised.sum()] == pytest.approx([1, 1], abs=0.01)
    assert (penalised**2).sum() > (plain**2).sum()


def test_a_few_irreps_carry_the_product(tmp_path):
    found, picture = quick_run("multiplication", tmp_path)
    count = len(found["irreps"])
    assert count < 21
    assert found["error rates"].kept < 0.1 < 0.9 < found["error rates"].removed
    by_step, energies = picture.axes[:2]
    ranks, chance = (line.get_ydata() for line in by_step.lines)
    assert ranks[-1] < ranks[0] == pytest.approx(chance[0], rel=0.1)
    last = energies.collections[0].get_array()[:-1, -1]
    assert np.sort(last)[-count:].sum() == pytest.approx(found["share of the energy"], abs=0.005)


def test_turned_molecules_leave_less_of_the_forces_above_degree_1(tmp_path):
    found, picture = quick_run("learned_symmetry molecules", tmp_path)
    as_given, turned = (found[name]["forces"] for name in ("As given", "Turned"))
    assert turned["above it"][0] < as_given["above it"][0]
    shares = [*as_given["degree 1"], *turned["degree 1"]]
    drawn = [curves(axes)["degree 1"][-1] for axes in picture.axes if axes.get_title().endswith("forces")]
    assert drawn == pytest.approx(shares)
    assert min(shares) > 90


def test_dinov2_is_drawn_beside_an_untrained_one(tmp_path):
    found, picture = quick_run("learned_symmetry dinov2", tmp_path)
    drawn = curves(picture.axes[0])
    assert found["pretrained"]["error"][0] > max(
        found["untrained"]["error"][0], found["pretrained"]["fitted"][0]
    )
    for kind in ("pretrained", "untrained"):
        assert drawn[kind] == pytest.approx(found[kind]["error"])
        assert drawn[f"{kind}, fitted"] == pytest.approx(found[kind]["fitted"])
