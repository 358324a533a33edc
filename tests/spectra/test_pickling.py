import pickle

import pytest
import torch

import gbias
from gbias import groups, spaces
from tests.reference import assert_close

NAMES = ["C6", "D4", "S4", "A4", "Q8", "C3 x D4", "SO(2)", "O(2)", "SO(3)", "O(3)", "SU(2)"]
GROUPS = [
    *map(gbias.as_group, NAMES),
    groups.semidirect_product("C7", "C3", [2]),
    groups.so3(3).limited_to(1, 2),
    groups.su2(2).limited_to("j=1/2"),
    groups.dihedral(4).limited_to("E1"),
]
SPHERE = spaces.sphere(3)
CASES = [*((group, group.grid_shape) for group in GROUPS), (SPHERE, SPHERE.grid_shape)]


@pytest.mark.parametrize(("space", "shape"), CASES, ids=str)
def test_a_result_on_any_kind_of_group_survives_pickling(space, shape):
    x = torch.randn(2, *shape, dtype=torch.float64)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(x[0].numel(), 1)).double()
    spectrum, analysis = gbias.spectrum(x, space), gbias.analyze(model, x, space)
    spectrum_copy, analysis_copy = pickle.loads(pickle.dumps((spectrum, analysis)))
    # The chance level is first asked for here, so the copy's own transform computes it.
    assert_close(spectrum_copy.chance.norm(1), spectrum.chance.norm(1))
    assert (str(spectrum_copy), str(analysis_copy)) == (str(spectrum), str(analysis))
