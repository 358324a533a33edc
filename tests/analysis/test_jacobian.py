import pytest
import torch
from torch import nn

import gbias
from gbias import groups, linear, spaces
from tests.cases import Lambda, group_named, mlp
from tests.reference import assert_close, assert_matches_orbit, left_translates, with_shifts


def jacobian(function, sample):
    return torch.autograd.functional.jacobian(lambda x: function(x[None])[0], sample)


@pytest.mark.parametrize("name", ["C7", "D4", "Q8", "C3 x C4 x D4", "C7 : C3"])
@pytest.mark.parametrize(("channels", "outputs"), [(1, 3), (2, 2), (5, 3)])
def test_outputs_are_rows_and_channels_are_columns(name, channels, outputs):
    group = group_named(name)
    model = nn.Sequential(nn.Identity(), nn.Flatten(), mlp(outputs, channels * group.order)).double()
    x = torch.randn(3, channels, group.order, dtype=torch.float64)
    result = gbias.analyze(model, x, group, output="all", layers="0")
    expected = jacobian(model, x[1])
    assert_close(result.linearization[1], expected)
    for part in (result, result.layers["0"]):
        assert_matches_orbit(part.spectrum, left_translates(expected, group).flatten(0, 1), 1)
    assert result.spectrum.outputs == result.spectrum.chance.outputs == outputs
    assert result.spectrum.chance.rank().min() == result.spectrum.full_rank


def test_images_and_a_part_of_the_output():
    logits = nn.Sequential(nn.Flatten(), mlp(3, 32)).double()
    model, x = nn.Sequential(logits, Lambda(lambda y: {"y": y, "z": y.sin()})), torch.randn(2, 2, 4, 4).double()
    result = gbias.analyze(model, x, spaces.image("p4"), output=("all", "y"))
    turned = torch.cat([jacobian(logits, x[0]).rot90(k, (2, 3)) for k in range(4)])
    assert_matches_orbit(result.spectrum, with_shifts(turned))


@pytest.mark.slow
@pytest.mark.parametrize("depth", [2, 3])
def test_it_is_what_a_multi_class_gcnn_pays_for_in_weight_norm(depth):
    group, x = groups.symmetric(3), torch.randn(6, 2, 6, dtype=torch.float64)
    best = linear.solve(group, x, torch.arange(6) % 3, depth=depth, classes=3)
    result = gbias.analyze(best.model, x, output="all")
    weight_norm = sum(weight.square().sum() for weight in best.model.parameters())
    assert_close(result.norm ** (2 / depth), (group.order * weight_norm / depth).expand(6), 1e-5)
    as_channels = gbias.spectrum(best.model.linearization()[None], group).norm(2 / depth)
    assert not torch.allclose(as_channels, result.norm[0], rtol=1e-2)


def test_on_a_quadrature_grid_only_gradients_lose_their_weights():
    group = groups.so3(1)
    network = linear.GCNN(group, 2, classes=3, dtype=torch.float64)
    x = gbias.fourier.inverse(gbias.fourier.transform(torch.randn(2, *group.grid_shape).double(), group))
    result = gbias.analyze(
        nn.Sequential(nn.Identity(), network), x, group, output="all", layers="0", activations=True
    )
    for part in (result, result.layers["0"]):
        assert_close(
            part.spectrum.norm(2), gbias.spectrum(network.linearization()[None], group).norm(2).expand(2)
        )
    assert_close(result.activations["0"].norm, gbias.spectrum(x, group).norm(1))


def test_a_jacobian_that_is_too_large_is_refused_before_any_pass():
    model, x = Lambda(lambda x: x.flatten(1) * 2), torch.ones(2, 2**12, 8)
    with pytest.raises(ValueError, match=r"Jacobian of 32,768 outputs.*limit"):
        gbias.analyze(model, x, groups.cyclic(8), 1, "all")
