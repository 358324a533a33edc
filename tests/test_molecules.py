import re

import pytest

from tests.programs import curves, quick_run

pytestmark = pytest.mark.slow


def test_the_potential_learns_and_each_layer_has_a_rank_for_each_degree(tmp_path):
    output, figure = quick_run("molecules", tmp_path)
    size, error = map(float, re.search(r"([\d.]+) eV/A have a mean error of (\d+\.\d+)", output).groups())
    assert error < 0.8 * size
    ranks = re.findall(r"Degree \d, of (\d), blocks\.\d: ([\d.]+) -> ([\d.]+)", output)
    assert len(ranks) == 4
    assert all(1 < float(rank) < int(most) for most, _, rank in ranks)
    assert any(before != after for _, before, after in ranks)
    drawn = [
        f"{axes.get_title()}, {name}: {ranks[0]:.2f}" + f" -> {ranks[-1]:.2f}" * (name != "chance")
        for axes in figure.axes
        for name, ranks in curves(axes).items()
    ]
    assert drawn == re.findall(r"^(?:All degrees|Degree \d), of .*", output, re.MULTILINE)
