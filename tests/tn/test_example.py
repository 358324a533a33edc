import numpy as np
import pytest

from tests.programs import quick_run

pytestmark = pytest.mark.slow


def test_only_two_layers_keep_their_accuracy_on_turned_digits(tmp_path):
    found, figure = quick_run("turned_digits", tmp_path)
    rows = {name: list(scores.values()) for name, scores in found.items()}
    for name in ("Two layers, unsupervised", "Two layers, supervised"):
        upright, turned, _, shifted = rows[name]
        assert shifted < upright == turned > 80
    upright, turned, nonlinear, _ = rows["Two layers, supervised, mean-pooled first"]
    assert upright == turned == nonlinear > 60
    for name in ("Raw pixels", "MLP", "One layer, supervised"):
        assert rows[name][1] < 50 < rows[name][0]
    pictures, bars = figure.axes[:4], figure.axes[4:]
    assert [axes.get_title() for axes in pictures] == list(found["MLP"])
    assert [label.get_text() for label in bars[0].get_yticklabels()] == list(rows)
    widths = [[bar.get_width() for bar in axes.patches] for axes in bars]
    assert np.transpose(widths) == pytest.approx(np.array(list(rows.values())))
    upright, turned = (np.hsplit(axes.images[0].get_array(), 4) for axes in pictures[:2])
    for digit, shown in zip(upright, turned, strict=True):
        assert not np.array_equal(digit, shown)
        assert sorted(digit.flat) == sorted(shown.flat)
