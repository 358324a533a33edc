import math

import pytest
import torch
from e2cnn import gspaces, nn

import gbias
from gbias import spaces
from tests.reference import assert_close, assert_matches_orbit, with_shifts

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")

QUARTERS = [k * math.pi / 2 for k in range(4)]
GSPACES = {
    "p1": (gspaces.TrivialOnR2(), None),
    "pm": (gspaces.Flip2dOnR2(), None),
    "cm": (gspaces.Flip2dOnR2(math.pi / 4), None),
    "p4": (gspaces.Rot2dOnR2(8), [0, 2, 4, 6]),
    "p4m": (gspaces.FlipRot2dOnR2(4), None),
    "p4 of SO(2)": (gspaces.Rot2dOnR2(-1, 2), QUARTERS),
    "p4m of O(2)": (gspaces.FlipRot2dOnR2(-1, 2), [(flip, turn) for flip in (0, 1) for turn in QUARTERS]),
}


def all_irreps(gspace):
    return nn.FieldType(gspace, 2 * list(gspace.irreps.values())[:5])


def transformed(field_type, x, element):
    """e2cnn's own, in double precision."""
    moved = field_type.gspace.featurefield_action(x.numpy(), field_type.representation, element)
    return torch.from_numpy(moved.copy())


@pytest.mark.parametrize("name", GSPACES)
def test_a_field_type_has_the_spectrum_of_e2cnns_own_orbit(name):
    gspace, exact = GSPACES[name]
    field_type = all_irreps(gspace)
    x = torch.randn(1, field_type.size, 3, 3, dtype=torch.float64)
    orbit = with_shifts(torch.cat([transformed(field_type, x, g) for g in exact or gspace.fibergroup.elements]))
    spectrum = gbias.spectrum(nn.GeometricTensor(x, field_type))
    assert spectrum.group.name == name.split()[0]
    assert_matches_orbit(spectrum, orbit, tolerance=1e-7)


@pytest.mark.parametrize("name", ["p4", "p4m", "p4 of SO(2)", "p4m of O(2)"])
def test_a_disc_moves_a_field_as_e2cnn_does(name):
    gspace, exact = GSPACES[name]
    field_type = all_irreps(gspace)
    x = torch.randn(1, field_type.size, 6, 6, dtype=torch.float64)
    orbit = torch.cat([transformed(field_type, x, g) for g in exact or gspace.fibergroup.elements])
    energy = gbias.spectrum(orbit, spaces.disc(field_type)).energy()
    assert_close(energy, energy[:1].expand_as(energy), 1e-7)
    assert gbias.as_group(gspace.fibergroup).symbol in spaces.disc(field_type).name


def network():
    gspace = gspaces.FlipRot2dOnR2(4)
    scalar, hidden = (nn.FieldType(gspace, [each]) for each in (gspace.trivial_repr, gspace.regular_repr))
    layers = [nn.R2Conv(scalar, hidden, 3, padding=1), nn.InnerBatchNorm(hidden), nn.ReLU(hidden)]
    return nn.SequentialModule(*layers, nn.R2Conv(hidden, scalar, 3, padding=1)).eval()


def test_a_models_space_depth_and_layers_are_read():
    model, x = network(), torch.randn(3, 1, 4, 4)
    result = gbias.analyze(model, x, output=lambda y: y.tensor.sum((1, 2, 3)), layers=["2"])
    assert (result.group.name, result.depth, result.layers["2"].space.shape) == ("p4m", 2, (8, 4, 4))
    plain = gbias.analyze(model.export(), x, "p4m", output=lambda y: y.sum((1, 2, 3)))
    assert_close(result.norm, plain.norm, 1e-4)
    assert max(gbias.invariance_error(model, x, spaces.image("D4"), layers=list("0123")).values()) < 1e-5


def test_stale_filters_are_reported():
    model = network()
    model.get_submodule("0").weights.data *= 2
    with pytest.warns(gbias.GbiasWarning, match="filters that e2cnn cached"):
        gbias.analyze(model, torch.randn(3, 1, 4, 4), output=lambda y: y.tensor.sum((1, 2, 3)))
