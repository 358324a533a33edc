"""The examples of surveys."""

import pytest
from e3nn import o3

from tests.programs import curves, quick_run

pytestmark = pytest.mark.slow


def losses(sweep):
    return {row["cut"]: row["loss"] for row in sweep.rows}


def test_half_of_sevennets_channels_keep_its_forces(tmp_path):
    found, picture = quick_run("survey_sevennet", tmp_path)
    seen, new = losses(found["held out"]), losses(found["other elements"])
    assert seen["balanced"] < 0.04 * found["size of forces"] < min(seen["activations"], new["balanced"])
    assert len(found["other elements"].notes) == len(found["held out"].notes) + 1
    force, slope = found["force and slope"]
    assert force == pytest.approx(slope, rel=2e-3)
    assert curves(picture.axes[1])["balanced"] == pytest.approx([seen["balanced"]])


def test_the_escnn_classifier_keeps_its_accuracy_and_its_symmetry(tmp_path):
    found, picture = quick_run("survey_digits", tmp_path)
    accuracy = losses(found["accuracy"])
    assert accuracy["random"] + 20 < accuracy["balanced"] > found["accuracy"].full - 10 > 70
    assert found["invariance error"] < 1e-5
    assert curves(picture.axes[1])["balanced"] == pytest.approx([accuracy["balanced"]])


def test_the_potential_is_rebuilt_as_the_cut_names_beside_an_even_one(tmp_path):
    found, picture = quick_run("molecules", tmp_path)
    (rows,), (named,) = found["rows"], found["named irreps"]
    assert sum(o3.Irreps(each).dim for each in named) == pytest.approx(0.25 * 2 * 160, abs=5)
    errors, (wide, _, cut, even), _ = zip(*rows.values(), strict=True)
    assert wide / 2 > cut == pytest.approx(even, rel=0.1)
    assert picture.axes[0].lines[0].get_xdata() == pytest.approx(errors)
