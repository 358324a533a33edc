"""The examples of surveys."""

import re

import pytest
from e3nn import o3

from tests.programs import curves, quick_run

pytestmark = pytest.mark.slow


def losses(output, cut):
    return [float(loss) for loss in re.findall(rf"(?m)^  {cut} +[\d.]+% +(\S+)", output)]


def test_half_of_sevennets_channels_keep_its_forces(tmp_path):
    output, figure = quick_run("survey_sevennet", tmp_path)
    size = float(re.search(r"Held-out forces have a root mean square of ([\d,]+)", output)[1].replace(",", ""))
    (balanced, on_new), (activations, _) = losses(output, "balanced"), losses(output, "activations")
    assert balanced < 0.04 * size < min(activations, on_new)
    assert output.count("unlike the survey's") == 1
    force, slope = map(float, re.search(r"a force is (\S+) eV/A, and (\S+) by", output).groups())
    assert force == pytest.approx(slope, rel=2e-3)
    assert curves(figure.axes[1])["balanced"] == pytest.approx([balanced], rel=1e-3)


def test_the_escnn_classifier_keeps_its_accuracy_and_its_symmetry(tmp_path):
    output, figure = quick_run("survey_digits", tmp_path)
    (full,), (balanced,), (random,) = (losses(output, cut) for cut in ("none", "balanced", "random"))
    assert random + 20 < balanced > full - 10 > 70
    assert float(re.search(r"invariance error is (\S+)\.\n", output)[1]) < 1e-5
    assert curves(figure.axes[1])["balanced"] == pytest.approx([balanced], rel=1e-3)


def test_the_potential_is_rebuilt_as_the_cut_names_beside_an_even_one(tmp_path):
    output, figure = quick_run("molecules", tmp_path)
    named = re.search("the cut names (.*), and", output)[1].split(", ")
    assert sum(o3.Irreps(each).dim for each in named) == pytest.approx(0.25 * 2 * 160, abs=5)
    rows = re.findall(r"\| ([\d.]+) \| (\d+) \| \d+ \|", output)
    wide, _, cut, even = (int(count) for _, count in rows)
    assert wide / 2 > cut == pytest.approx(even, rel=0.1)
    assert figure.axes[0].lines[0].get_xdata() == pytest.approx([float(error) for error, _ in rows], abs=1e-3)
