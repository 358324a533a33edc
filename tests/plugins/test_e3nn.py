import numpy as np
import pytest
import torch
from e3nn import nn as enn
from e3nn import o3
from e3nn.nn.models.v2104.voxel_convolution import Convolution
from scipy.spatial.transform import Rotation
from torch import nn

import gbias
from gbias import spaces
from tests.cases import Lambda
from tests.reference import (
    assert_close,
    assert_matches_orbit,
    assert_same_training,
    gradients_one_by_one,
    state_of,
)


def sampled_orbit(irreps, x, parities):
    """Over the icosahedral rotations, which integrate products of degrees up to 2 exactly."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # e3nn's matrices have the precision of the default dtype.
    try:
        # Conjugated away from the poles, where e3nn loses digits.
        tilt = Rotation.from_rotvec([0.3, 0.5, 0.7])
        rotations = torch.from_numpy((Rotation.create_group("I") * tilt).as_matrix())
        matrices = torch.cat([irreps.D_from_matrix(sign * rotations) for sign in parities])
    finally:
        torch.set_default_dtype(default)
    return x @ matrices.mT / np.sqrt(len(matrices))


@pytest.mark.parametrize("text", ["1o", "2x0e+3x1o+2x2e", "1o+0e+2x1e+1o+0o+7x2e+2o+0x1e"])
@pytest.mark.parametrize("nodes", [1, 4])
def test_irreps_match_the_orbit_matrix(text, nodes):
    irreps = o3.Irreps(text)
    x = torch.randn(1, nodes, irreps.dim, dtype=torch.float64)
    assert_matches_orbit(gbias.spectrum(x, irreps), sampled_orbit(irreps, x[0], (1, -1)))
    assert_matches_orbit(
        gbias.spectrum(x, spaces.from_irreps(irreps, "so3")), sampled_orbit(irreps, x[0], (1,))
    )


def test_parity_separates_irreps_under_o3_only():
    x = torch.tensor([[1.0, 2, 3, 1, 2, 3]])
    assert gbias.spectrum(x, spaces.from_irreps(" 1O + 1 x 1e")).rank() == 6
    assert gbias.spectrum(x, spaces.from_irreps("1o+1e", "SO(3)")).rank() == 3
    with pytest.raises(ValueError, match="Cannot read the irrep '1x'"):
        spaces.from_irreps("0e+1x")
    with pytest.raises(ValueError, match=r"O\(3\)"):
        spaces.from_irreps("0e", "SU(2)")


class Cloud(nn.Module):
    def __init__(self):
        super().__init__()
        gate = enn.Gate("4x0e", [torch.tanh], "4x0e", [torch.sigmoid], "4x1o")
        self.readout = o3.FullyConnectedTensorProduct(gate.irreps_out, gate.irreps_out, "4x0e")
        self.body = nn.Sequential(
            o3.Linear("2x0e+2x1o+2e", gate.irreps_in), enn.BatchNorm(gate.irreps_in), gate
        )
        self.head = enn.FullyConnectedNet([4, 8, 1], torch.tanh)

    def forward(self, x):
        pooled = self.body(x).mean(1)
        return self.head(self.readout(pooled, pooled))


def test_a_wrapped_model_is_read_and_left_as_found():
    model, x = Cloud(), torch.randn(3, 5, 13)
    before = state_of(model)
    result = gbias.analyze(model, x)
    assert state_of(model) == before
    assert (str(result.space), result.depth, result.notes) == ("O(3) on 2x0e+2x1o+1x2e", 4, ())
    gradients = gradients_one_by_one(model.eval(), x)
    assert_close(result.linearization, gradients, 1e-5)
    orbit = sampled_orbit(o3.Irreps("2x0e+2x1o+2e"), gradients[0].double(), (1, -1))
    assert_matches_orbit(result.spectrum, orbit, tolerance=1e-5)


def test_positions_are_one_block_of_degree_one():
    harmonics = o3.SphericalHarmonics("0e+1o+2e", normalize=False)
    model = nn.Sequential(harmonics, o3.Linear("0e+1o+2e", "2e"), o3.Norm("2e"))
    result = gbias.analyze(model, torch.randn(2, 6, 3), output=lambda y: y.sum((1, 2)))
    assert list(result.spectrum.singular_values) == ["1o"]
    assert result.spectrum.rank().tolist() == [9, 9]


def test_the_input_may_be_a_tensor_products_second_argument():
    class Second(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = o3.FullyConnectedTensorProduct("1e", "1o", "0o")

        def forward(self, x):
            return self.product(torch.ones_like(x), x)

    assert str(gbias.analyze(Second(), torch.randn(2, 3)).space) == "O(3) on 1x1o"


def test_an_argument_that_is_passed_by_name_is_read():
    class ByName(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = o3.FullyConnectedTensorProduct("1e", "1o", "0o")

        def forward(self, x):
            return self.product(y=x, x=torch.ones_like(x))

    assert str(gbias.analyze(ByName(), torch.randn(2, 3)).space) == "O(3) on 1x1o"


def test_the_weights_of_a_tensor_square_are_not_read_as_features():
    model = o3.TensorSquare("2x0e", "1x0e", internal_weights=False, shared_weights=False)
    with pytest.raises(ValueError, match="reaches no module that declares its type"):
        gbias.analyze(model, (torch.randn(2, 2), torch.randn(2, model.weight_numel)), wrt="weight")


def test_reduced_products_declare_each_factor():
    model, x = o3.ReducedTensorProducts("ij", i="1o", j="1e"), torch.randn(2, 3)
    wrapped = Lambda(lambda y: model(x, y))
    wrapped.inner = model
    assert str(gbias.analyze(wrapped, torch.randn(2, 3), depth=1, output=0).space) == "O(3) on 1x1e"


def test_each_part_of_an_extraction_has_its_own_irreps():
    extract = enn.Extract("0e+1o+1e", ["1o", "1e"], [(1,), (2,)])
    model = nn.Sequential(extract, Lambda(lambda parts: (parts[0] * parts[1]).sum(1)))
    layers = gbias.analyze(model, torch.randn(2, 7), depth=1, layers="0").layers
    assert {name: str(layer.space) for name, layer in layers.items()} == {
        "0[0]": "O(3) on 1x1o",
        "0[1]": "O(3) on 1x1e",
    }


def test_an_activation_on_so3_is_read_and_its_figures_are_invariant():
    # The grid integrates a square exactly.
    model = nn.Sequential(enn.SO3Activation(1, 2, torch.square, 4), Lambda(lambda x: x.square().sum(1)))
    x = torch.randn(1, 10)
    turned = x @ o3.Irreps("0e+3x1e").D_from_matrix(o3.rand_matrix()).T
    result = gbias.analyze(model, torch.cat([x, turned]), depth=2, layers="0")
    assert (str(result.space), result.notes) == ("SO(3) on 1x0e+3x1e", ())
    assert str(result.layers["0"].space) == "SO(3) on 1x0e+3x1e+5x2e"
    for norms in (result.norm, result.layers["0"].norm):
        assert_close(norms[0], norms[1], 1e-3)


class OwnConvolution(Convolution):
    pass


@pytest.mark.parametrize("kind", [Convolution, OwnConvolution])
def test_voxels_are_not_misread_when_an_axis_happens_to_fit(kind):
    model = kind("0e+1o", "0e", "0e+1o", diameter=3.0, num_radial_basis=2, steps=(1.0, 1.0, 1.0))
    with pytest.raises(ValueError, match="space="):
        gbias.analyze(model, torch.randn(2, 4, 4, 4, 4), depth=1, output=0)


def test_training_ends_on_the_same_bits():
    assert len(assert_same_training(Cloud, (4, 5, 13)).history) == 3


def test_inputs_that_do_not_fit_the_irreps_are_named():
    with pytest.raises(ValueError, match=r"expected \(batch, \.\.\., 4\), received \(2, 5\)"):
        gbias.analyze(o3.Linear("0e + 1o", "0e"), torch.ones(2, 5))


def test_a_grid_that_the_model_transposes_is_read_as_the_model_reads_it():
    body = nn.Sequential(o3.FromS2Grid((8, 8), 2), o3.Linear("0e+1o+2e", "2e"), o3.Norm("2e"))
    x = torch.randn(3, 2, 8, 8)
    result = gbias.analyze(nn.Sequential(Lambda(lambda x: x.mT), body), x, output=0)
    assert_close(result.norm, gbias.analyze(body, x.mT, output=0).norm, 1e-5)
    assert not any("is changed" in note for note in result.notes)
