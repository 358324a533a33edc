import re

from matplotlib.image import imread

from tests.programs import output_of


def test_only_two_layers_keep_their_accuracy_on_turned_digits(tmp_path):
    output = output_of("examples/turned_digits.py", "--quick", "--out", tmp_path)
    rows = {
        name: [float(score) for score in scores.split("|")]
        for name, scores in re.findall(r"\| ([^|]+) \| ([\d. |]+) \|", output)
    }
    for name in ("Two layers, unsupervised", "Two layers, supervised"):
        upright, turned, _, shifted = rows[name]
        assert shifted < upright == turned > 80
    upright, turned, nonlinear, _ = rows["Two layers, supervised, mean-pooled first"]
    assert upright == turned == nonlinear > 60
    for name in ("Raw pixels", "MLP", "One layer, supervised"):
        assert rows[name][1] < 50 < rows[name][0]
    assert imread(tmp_path / "turned-digits.png").std() > 0
