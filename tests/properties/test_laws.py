"""What must hold on any group and space, for any shape and dtype."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gbias
from gbias import fourier, groups, spaces
from tests.cases import random_action, shuffled_table
from tests.properties.strategies import (
    AXES,
    DOUBLES,
    DTYPES,
    KINDS,
    elements_and_weights,
    finite_groups,
    lie_groups,
    noise,
    random_function,
    signals,
    tolerance,
)
from tests.reference import all_values, assert_close, assert_matches_orbit

each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def flattened(x, group):
    return x.flatten(-len(group.grid_shape))


@given(signals())
def test_the_transform_is_the_sum_that_defines_it(signal):
    group, x = signal
    elements, weights = elements_and_weights(group)
    weighted = flattened(x, group).to(torch.complex128) * weights
    expected = [weighted @ irrep.matrices(elements).flatten(1) for irrep in group.irreps]
    actual = [block.flatten(-2) for block in fourier.transform(x, group)]
    assert_close(torch.cat(actual, -1), torch.cat(expected, -1), tolerance(x))


@given(signals())
def test_parseval(signal):
    group, x = signal
    weights, blocks = elements_and_weights(group)[1], fourier.transform(x, group)
    energy = sum(block.shape[-1] * block.abs().square().sum((-2, -1)) for block in blocks)
    assert_close(energy / weights.sum(), flattened(x, group).abs().double().square() @ weights, tolerance(x))


@given(signals())
def test_the_round_trip(signal):
    group, x = signal
    back = fourier.inverse(fourier.transform(x, group))
    assert back.dtype == x.dtype
    assert_close(back, x, tolerance(x))


@pytest.mark.slow
@given(finite_groups() | lie_groups(1), AXES, DTYPES, st.data())
def test_the_convolution_theorem(group, axes, dtype, data):
    """`cross_correlate` multiplies blocks, and the reference sums g(uv) h(v)."""
    elements, weights = elements_and_weights(group)
    g, h = (random_function(data.draw, group, shape, dtype) for shape in (axes, ()))
    products = group.table() if isinstance(group, groups.FiniteGroup) else elements[:, None] @ elements
    expected = g(products.flatten(0, 1)).unflatten(-1, (len(elements), -1)) @ (h(elements) * weights).to(dtype)
    actual = fourier.cross_correlate(*(f(elements).unflatten(-1, group.grid_shape) for f in (g, h)), group)
    assert_close(flattened(actual, group), expected, tolerance(expected))


@pytest.mark.slow
@each_kind
@given(data=st.data())
def test_the_spectrum_is_that_of_the_orbit_matrix_at_every_point_of_the_orbit(kind, data):
    orbit = data.draw(kind(data.draw(DTYPES)))
    places = data.draw(st.lists(st.integers(0, len(orbit.moved) - 1), min_size=2, max_size=2))
    spectrum = gbias.spectrum(orbit.moved[places], orbit.space)
    expected = torch.linalg.svdvals(orbit.matrix().flatten(1))
    for sample in (0, 1):
        actual = all_values(spectrum, sample)
        padded = torch.nn.utils.rnn.pad_sequence([actual.double(), expected], batch_first=True)
        assert_close(*padded, tolerance(orbit.moved))
        if orbit.moved.real.dtype == torch.float64:
            assert_matches_orbit(spectrum, orbit.matrix(), sample)


@given(finite_groups(), AXES, DTYPES, st.integers(0, 99), st.data())
def test_the_order_of_the_elements_changes_no_spectrum(group, axes, dtype, seed, data):
    x, order = (
        noise(data.draw, (1, *axes, group.order), dtype),
        np.random.default_rng(seed).permutation(group.order),
    )
    shuffled = gbias.spectrum(x[..., order], groups.from_table(shuffled_table(group, seed)))
    assert_close(all_values(shuffled), all_values(gbias.spectrum(x, group)), tolerance(x))


@given(finite_groups(40), st.lists(st.integers(-3, 3), min_size=1, max_size=3), DTYPES, st.data())
def test_the_basis_of_a_space_or_of_its_channels_changes_no_spectrum(group, picks, dtype, data):
    matrices = random_action(group, picks)
    x = noise(data.draw, (1, 3, matrices.shape[-1]), dtype)
    mixing, basis = (torch.linalg.qr(noise(data.draw, (n, n), torch.float64)).Q for n in x.shape[1:])
    before = gbias.spectrum(x, spaces.from_matrices(group, matrices))
    after = gbias.spectrum(
        mixing.to(dtype) @ x @ basis.T.to(dtype), spaces.from_matrices(group, basis @ matrices @ basis.T)
    )
    assert_close(all_values(after), all_values(before), tolerance(x))
    assert_close(after.energy(), before.energy(), tolerance(x))


@pytest.mark.slow
@settings(max_examples=25)
@given(signals(DOUBLES, largest=48, highest=2))
def test_the_gradients_of_the_transforms(signal):
    group, x = signal

    def results(x):
        coefficients = fourier.transform(x, group)
        return *coefficients._stacks, fourier.inverse(coefficients), fourier.cross_correlate(x, x, group)

    assert torch.autograd.gradcheck(results, x.requires_grad_(), fast_mode=True)


@each_kind
@settings(max_examples=12)
@given(p=st.sampled_from([2, 1, 2 / 3]), relative=st.booleans(), data=st.data())
def test_the_gradient_of_the_penalty(kind, p, relative, data):
    orbit = data.draw(kind(data.draw(DOUBLES)))
    # At a zero singular value the norm has no derivative, and noise has none.
    x = noise(data.draw, (2, *orbit.moved.shape[1:]), orbit.moved.dtype).requires_grad_()

    def penalty(x):
        return gbias.schatten_penalty(x, orbit.space, p, relative=relative)

    assert torch.autograd.gradcheck(penalty, x, fast_mode=True, atol=1e-4)
