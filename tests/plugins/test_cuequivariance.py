import cuequivariance as cue
import cuequivariance_torch as cuet
import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.spatial.transform import Rotation
from torch import nn

import gbias
from gbias import groups, spaces
from tests.reference import assert_close, assert_matches_orbit

IRREPS = cue.Irreps("O3", "2x0e + 3x1o + 2x2e")
each_layout = pytest.mark.parametrize("layout", [cue.ir_mul, cue.mul_ir], ids=str)


def linear(source, target, **layouts):
    return cuet.Linear(source, target, method="naive", dtype=torch.float64, **layouts)


@each_layout
def test_irreps_in_a_layout_have_the_spectrum_of_the_librarys_own_orbit(layout):
    typed, group = cue.IrrepsAndLayout(cue.Irreps("SO3", "2x0 + 3x1 + 2x2"), layout), groups.so3(2)
    x, turns = torch.randn(1, typed.dim).double(), Rotation.from_matrix(group.grid().flatten(0, -3)).as_rotvec()
    matrices = torch.from_numpy(np.array([expm(np.tensordot(turn, typed.X, 1)) for turn in turns]))
    assert_matches_orbit(gbias.spectrum(x, typed), matrices @ x[0] * group.weights().view(-1, 1).sqrt())
    action = gbias.as_space(typed)
    assert_close(action.act(group.grid().flatten(0, -3)[7], x)[0], matrices[7] @ x[0])


def test_irreps_without_a_layout_are_taken_only_where_it_is_known_or_does_not_matter():
    with pytest.raises(ValueError, match="IrrepsAndLayout"):
        gbias.as_space(IRREPS)
    with cue.assume(layout=cue.ir_mul):
        assert gbias.as_space(IRREPS).name.endswith("as ir_mul")
    assert gbias.as_space(cue.Irreps("O3", "2x0e + 1o")).shape == (5,)
    with pytest.raises(ValueError, match="SU2"):
        gbias.as_space(cue.Irreps("SU2", "1/2"))


def test_a_diatomic_has_one_copy_of_each_degree():
    wide = cue.Irreps("O3", "16x0e + 16x1o + 16x2e")
    model = nn.Sequential(
        cuet.SphericalHarmonics([0, 1, 2], method="naive"),
        linear(cue.Irreps("O3", "0e + 1o + 2e"), wide, layout=cue.ir_mul),
        linear(wide, wide, layout=cue.ir_mul),
    ).double()
    bonds = torch.randn(2, 3).double()
    result = gbias.analyze(model, bonds, output=20, layers=["2"], activations=True)
    assert result.activations["2"].spectrum.rank().tolist() == [9, 9]
    features = model(bonds)
    assert gbias.spectrum(features, spaces.from_irreps(wide, layout=cue.ir_mul)).rank().tolist() == [9, 9]
    assert gbias.spectrum(features, str(wide)).rank().tolist() == [35, 35]
    assert (result.space.name, result.depth) == ("O(3) on 1x1o", 2)


@pytest.mark.slow
@each_layout
def test_each_modules_layouts_are_read(layout):
    even = cue.Irreps("O3", "2x0e + 2x1o")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            options = {"layout": layout, "method": "naive", "dtype": torch.float64}
            self.first = linear(IRREPS, even, layout_in=cue.mul_ir, layout_out=layout)
            self.norm = cuet.layers.BatchNorm(even, layout=layout).double()
            self.product = cuet.FullyConnectedTensorProduct(even, even, even, **options)

        def forward(self, x):
            y = self.norm(self.first(x))
            return self.product(y, y)

    model, x = Model().eval(), torch.randn(5, IRREPS.dim).double()
    errors = gbias.invariance_error(
        model,
        x,
        str(IRREPS),
        layers=["first", "norm", "product"],
        output_transform=cue.IrrepsAndLayout(even, layout),
    )
    assert max(errors.values()) < 1e-9
    result = gbias.analyze(model, x, output=0)
    assert (result.space.name, result.depth) == ("O(3) on 2x0e+3x1o+2x2e", 2)


def test_a_given_space_that_contradicts_the_models_own_is_questioned():
    irreps = cue.Irreps("O3", "4x0e + 4x1o")
    model, x = cuet.Linear(irreps, irreps, layout=cue.ir_mul, method="naive"), torch.randn(2, 16)
    options = {"depth": 2, "output": lambda y: y.square().sum(1)}
    with pytest.warns(gbias.GbiasWarning, match=r"The model declares.*not the given space"):
        gbias.analyze(model, x, "4x0e + 4x1o", **options)
    gbias.analyze(model, x, gbias.spaces.from_irreps("4x0e + 4x1o", layout="ir_mul"), **options)
