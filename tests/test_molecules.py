import re

from matplotlib.image import imread

from tests.programs import output_of


def test_the_potential_learns_and_each_layer_has_a_rank_for_each_degree(tmp_path):
    output = output_of("examples/molecules.py", "--quick", "--out", tmp_path)
    size, error = map(float, re.search(r"([\d.]+) eV/A have a mean error of (\d+\.\d+)", output).groups())
    assert error < 0.8 * size
    ranks = re.findall(r"Degree \d, of (\d), blocks\.\d: ([\d.]+) -> ([\d.]+)", output)
    assert len(ranks) == 4
    assert all(1 < float(rank) < int(most) for most, _, rank in ranks)
    assert any(before != after for _, before, after in ranks)
    assert imread(tmp_path / "molecules.png").std() > 0
