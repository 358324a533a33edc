import pickle

import numpy as np
import pytest
import torch
from escnn import group, gspaces
from escnn import nn as enn

import gbias
from gbias import spaces
from tests.plugins.test_escnn_models import Net
from tests.plugins.test_escnn_spaces import exact_elements, mixed_fields, orbit_of
from tests.reference import (
    all_values,
    assert_close,
    assert_matches_orbit,
    assert_same_training,
    gradients_at,
    margin,
    state_of,
    with_shifts,
)
from tests.spaces.test_disc import blobs

pytestmark = pytest.mark.slow


def energy(y):
    return y.tensor.square().flatten(1).sum(1)


def assert_layers_match_the_orbit(model, x, orbit):
    before = state_of(model)
    result = gbias.analyze(model, x, output=energy, layers="all", activations=True)
    assert state_of(model) == before
    assert list(result.layers) == [name for name, _ in model.named_children()]
    hidden = model.in_type(x)
    for name, module in model.named_children():
        expected, hidden = gradients_at(model, name, lambda: energy(model(model.in_type(x)))), module(hidden)
        assert_close(result.layers[name].linearization, expected, 1e-4)
        for part, tensor in (
            (result.layers[name], expected),
            (result.activations[name], hidden.tensor.detach()),
        ):
            values = torch.linalg.svdvals(orbit(module.out_type, tensor[1:].double()).flatten(1))
            actual = all_values(part.spectrum, 1)
            assert_close(actual[: len(values)], values[: len(actual)], 1e-4)
    return result


def on_the_grid(field_type, x):
    gspace = field_type.gspace
    return with_shifts(orbit_of(field_type, x, exact_elements(gspace)), gspace.dimensionality)


def test_planar_layers_of_any_field_type_and_of_a_subgroup():
    gspace = gspaces.rot2dOnR2(8)
    vectors, regular = gspace.type(gspace.irrep(1)), gspace.type(gspace.regular_repr)
    mixed = gspace.type(gspace.quotient_repr(2), gspace.irrep(3), gspace.trivial_repr)
    model = enn.SequentialModule(
        enn.R2Conv(vectors, regular, 3, padding=1),
        enn.ReLU(regular, inplace=True),
        enn.R2Conv(regular, mixed, 3),
        enn.RestrictionModule(mixed, 2),
        enn.NormPool(mixed.restrict(2)),
    )
    result = assert_layers_match_the_orbit(model, torch.randn(2, 2, 6, 6), on_the_grid)
    assert [layer.group.name for layer in result.layers.values()] == ["p4", "p4", "p4", "p2", "p2"]
    assert "Only 4 elements of C8" in result.notes[0]
    assert "Only 4 elements of C8" in result.layers["0"].notes[0]


def test_a_voxel_model_under_the_cubes_rotations():
    gspace = gspaces.octaOnR3()
    scalar, vectors = gspace.type(gspace.trivial_repr), gspace.type(gspace.basespace_action)
    model = enn.SequentialModule(
        enn.R3Conv(scalar, vectors, 3, padding=1), enn.NormNonLinearity(vectors, "squash", bias=False)
    )
    result = assert_layers_match_the_orbit(model, torch.randn(2, 1, 3, 3, 3), on_the_grid)
    assert result.group.order == 27 * 24


def test_a_voxel_grid_keeps_12_of_the_icosahedrons_rotations():
    gspace = gspaces.icoOnR3()
    spectrum = gbias.spectrum(gspace.type(gspace.trivial_repr)(torch.randn(1, 1, 3, 3, 3)))
    assert spectrum.group.order == 27 * len(exact_elements(gspace)) == 27 * 12


@pytest.mark.parametrize("name", ["D5", "SO(2)", "O(2)"])
def test_equivariant_mlps(name):
    source = {"D5": lambda: group.dihedral_group(5), "SO(2)": group.so2_group, "O(2)": group.o2_group}[name]()
    band = source.bl_regular_representation(2) if source.continuous else source.regular_representation
    fields = gspaces.no_base_space(source).type(band, band)
    model = enn.SequentialModule(
        enn.Linear(fields, fields), enn.NormNonLinearity(fields), enn.Linear(fields, fields)
    )
    elements = source.grid(N=7, type="regular") if source.continuous else source.elements

    def orbit(field_type, x):
        rows = torch.cat([field_type.transform_fibers(x, g) for g in elements])
        return rows / len(rows) ** 0.5 if source.continuous else rows

    assert assert_layers_match_the_orbit(model, torch.randn(2, fields.size), orbit).depth == 2


PLANES = {
    "C8": lambda: gspaces.rot2dOnR2(8),
    "C16": lambda: gspaces.rot2dOnR2(16),
    "D6": lambda: gspaces.flipRot2dOnR2(6),
    "SO(2)": lambda: gspaces.rot2dOnR2(-1, maximum_frequency=3),
    "O(2)": lambda: gspaces.flipRot2dOnR2(-1, maximum_frequency=3),
}


@pytest.mark.parametrize("name", PLANES)
def test_the_disc_takes_the_whole_group_with_its_fibres(name):
    """The field is turned before it is sampled. escnn's own transform, which interpolates, shows the sense."""
    gspace = PLANES[name]()
    source, field_type = gspace.fibergroup, mixed_fields(gspace)
    elements = source.grid(N=41, type="regular") if source.continuous else source.elements
    mixing = torch.randn(field_type.size, 2, dtype=torch.float64)

    def field(g):
        move = gspace.basespace_action(g)
        mirror = round(np.linalg.det(move))
        # x points right and y up, so (down, right) is (x, y) turned by a quarter.
        angle = -mirror * np.arctan2(-move[0, 1], move[1, 1])
        images = torch.stack([blobs(angle + shift, mirror) for shift in (0, 2)])
        return field_type.transform_fibers(torch.einsum("ck,khw->chw", mixing, images)[None], g)

    x, orbit = field(source.identity), torch.cat([field(g) for g in elements])
    for index in (3, -2):
        assert_close(orbit[index], field_type.transform(x, elements[index])[0], 0.05)
    spectrum = gbias.spectrum(x, spaces.disc(field_type))
    expected = torch.linalg.svdvals(orbit.flatten(1)) / (len(orbit) ** 0.5 if source.continuous else 1)
    assert_close(all_values(spectrum)[: len(expected)], expected, 1e-5)
    assert "exact subgroup" in " ".join(str(gbias.spectrum(x, field_type)).split())


def test_a_model_on_the_disc_reports_the_share_that_is_captured():
    gspace = gspaces.rot2dOnR2(8)
    scalar, regular = gspace.type(gspace.trivial_repr), gspace.type(gspace.regular_repr)
    model = enn.SequentialModule(
        enn.R2Conv(scalar, regular, 3, padding=1), enn.ELU(regular), enn.MaskModule(regular, 12, margin=1)
    )
    result = gbias.analyze(
        model, torch.randn(2, 1, 12, 12), spaces.disc(scalar), output=energy, layers={"0": spaces.disc(regular)}
    )
    for part in (result, result.layers["0"]):
        captured = part.spectrum.norm(2).square() / (8 * part.linearization.square().sum((1, 2, 3)))
        assert_close(1 - part.spectrum.beyond_band, captured, 1e-5)
        assert (part.group.order, "capture" in part.notes[0]) == (8, True)
    assert torch.equal(pickle.loads(pickle.dumps(result)).real_norm, result.real_norm)


def test_a_wrapped_models_layers_are_recorded_and_saved_without_the_model():
    probe = assert_same_training(Net, (4, 1, 7, 7), layers="all", activations=True)
    saved = pickle.dumps(probe.history)
    assert b"escnn." not in saved
    assert {"first", "first.2", "second.1"} < set(pickle.loads(saved)[-1].layers)
    model, x = Net(), torch.randn(3, 1, 7, 7)
    layer = gbias.analyze(model, x, layers="first.1").layers["first.1"]  # before an in-place ReLU
    assert_close(layer.linearization, gradients_at(model.eval(), "first.1", lambda: margin(model(x))), 1e-5)


def test_a_model_that_shares_its_bases_keeps_working():
    model, other, x = Net(), Net(), torch.randn(2, 1, 7, 7)
    gbias.analyze(model, x.double().numpy(), layers="all")
    assert other(x).dtype == torch.float32


def test_filters_that_were_never_cached_are_named():
    model = Net()
    for module in model.modules():
        module.training = False
    with pytest.raises(ValueError, match=r"zero gradient.*model\.train\(\); model\.eval\(\)"):
        gbias.analyze(model, torch.randn(2, 1, 7, 7))


def test_max_pooling_ties_are_measured_as_the_model_breaks_them():
    gspace = gspaces.rot2dOnR2(4)
    scalar = gspace.type(gspace.trivial_repr)
    result = gbias.analyze(enn.PointwiseMaxPool(scalar, 2), torch.ones(1, 1, 2, 2), depth=1)
    corner = torch.tensor([[[[1.0, 0], [0, 0]]]], dtype=torch.float64)
    assert_matches_orbit(result.spectrum, on_the_grid(scalar, corner), tolerance=1e-6)


def test_a_large_group_never_builds_its_regular_representation():
    source = group.direct_product(group.cyclic_group(40), group.dihedral_group(13))
    assert gbias.spectrum(torch.ones(1, 1040), source).rank() == 1
    assert "regular" not in source.representations


def test_a_field_type_of_the_original_model_serves_the_exported_one():
    gspace = gspaces.flipRot2dOnR2(4)
    scalar, hidden = gspace.type(gspace.trivial_repr), gspace.type(gspace.regular_repr, gspace.regular_repr)
    layers = [
        enn.R2Conv(scalar, hidden, 3, padding=1),
        enn.ReLU(hidden),
        enn.R2Conv(hidden, scalar, 3, padding=1),
    ]
    model, x = enn.SequentialModule(*layers).eval(), torch.randn(3, 1, 6, 6)
    exported, turns = model.export(), gbias.spaces.image("D4")
    assert gbias.invariance_error(exported, x, turns, layers={"1": hidden}, output_transform=scalar)["1"] < 1e-5
    original = gbias.analyze(model, x, output=lambda y: y.tensor.sum((1, 2, 3)), layers=["1"])
    plain = gbias.analyze(exported, x, scalar, output=lambda y: y.sum((1, 2, 3)), layers={"1": hidden})
    assert_close(plain.layers["1"].norm, original.layers["1"].norm, 1e-4)
