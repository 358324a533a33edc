import math

import pytest
import torch

import gbias
from gbias import groups
from gbias.interventions import schatten_penalty
from tests.interventions.cases import SPACES
from tests.reference import assert_close, left_translates

DOUBLE = {"dtype": torch.float64}
GROUP = groups.symmetric(4)


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("p", [0.3, 1, 3])
def test_it_is_the_norm_to_the_p_in_every_space(name, p):
    space, shape = SPACES[name]
    x = torch.randn(3, *shape, **DOUBLE)
    spectrum = gbias.spectrum(x, space)
    assert_close(schatten_penalty(x, space, p), spectrum.norm(p) ** p)
    assert_close(schatten_penalty(x, space, p, relative=True), spectrum.relative_norm(p) ** p)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_gradient_is_that_of_the_orbit_matrix(smoothing):
    x = torch.randn(1, 2, 24, **DOUBLE, requires_grad=True)
    values = torch.linalg.svdvals(left_translates(x[0], GROUP).flatten(1))
    shift = smoothing * values.norm()
    expected = ((values**2 + shift**2) ** 0.25 - (shift**0.5 if smoothing else 0)).sum()
    actual = schatten_penalty(x, GROUP, 0.5, smoothing=smoothing)[0]
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(value, x)[0] for value in (actual, expected)))


@pytest.mark.parametrize("p", [0.1, 1, 2])
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_gradient_is_finite_at_zero_and_at_repeated_values(p, relative, dtype):
    x = torch.stack([torch.zeros(24), torch.ones(24), torch.eye(24)[5]]).to(dtype).requires_grad_()
    penalty = schatten_penalty(x, GROUP, p, relative=relative)
    (gradient,) = torch.autograd.grad(penalty.sum(), x)
    assert penalty.dtype == dtype
    assert_close(penalty, [0, 1, 24 ** (1 - p / 2)] if relative else [0, 24**p, 24], 1e-5)
    # At these points the gradient is radial, and Euler's identity gives its size.
    radial = x * (0 if relative else p) * (penalty / x.square().sum(1).clamp_min(1))[:, None]
    assert torch.allclose(gradient, radial, atol=1e-4)


def test_a_sample_with_nan_spoils_only_its_own_penalty():
    x = torch.randn(2, 24)
    x[0, 0] = math.nan
    assert schatten_penalty(x, GROUP).isnan().tolist() == [True, False]


@pytest.mark.parametrize(("options", "message"), [({"p": 0}, "positive"), ({"smoothing": -1}, "at least 0")])
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        schatten_penalty(torch.ones(2, 24), GROUP, **options)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("p", [0.5, 1])
def test_many_channels_in_single_precision_have_the_gradient_of_double(rank, p):
    x = torch.randint(-9, 9, (4, 50, rank)).float() @ torch.eye(3)[:rank]
    found = []
    for each in (x.double().requires_grad_(), x.requires_grad_()):
        penalty = gbias.schatten_penalty(each, "1o", p=p)
        found.append(torch.cat([penalty, torch.autograd.grad(penalty.sum(), each)[0].flatten()]).detach())
    assert torch.allclose(found[1].double(), found[0].double(), rtol=1e-4, atol=1e-6)
