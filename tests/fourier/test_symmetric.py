"""Clausen's transform, on groups too large for the dense orbit matrix."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from sympy.combinatorics import Permutation
from torch import nn

import gbias
from gbias import fourier, groups, linear, spaces
from tests.reference import assert_close

S8 = groups.symmetric(8)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def index_of(images):
    return Permutation(list(images)).rank()


def test_products_are_those_of_the_permutations():
    a, b = np.random.default_rng(0).integers(S8.order, size=(2, 50))
    first, second = (np.array([Permutation.unrank_lex(8, int(i)).array_form for i in part]) for part in (a, b))
    assert [S8.elements[i] for i in a] == list(map(tuple, first))
    assert S8._multiply(a, b).tolist() == [index_of(p[q]) for p, q in zip(first, second, strict=True)]
    assert S8._invert(a).tolist() == [index_of(p.argsort()) for p in first]
    for irrep in S8.irreps:
        assert_close(irrep.matrices(a) @ irrep.matrices(b), irrep.matrices(S8._multiply(a, b)))


@pytest.mark.slow
def test_characters_are_orthonormal_and_the_standard_one_counts_fixed_points():
    characters = {irrep.label: irrep.character() for irrep in S8.irreps}
    table = torch.stack(list(characters.values()))
    assert_close(table @ table.mH / S8.order, torch.eye(22))
    assert_close(characters["[7,1]"], (np.array(S8.elements) == np.arange(8)).sum(axis=1) - 1)


@pytest.mark.slow
@pytest.mark.parametrize("n", [6, 7, 8, 9])
def test_the_transform_is_the_sum_that_defines_it(n):
    group = groups.symmetric(n)
    support, values = torch.randperm(group.order)[:12], torch.randn(2, 12, dtype=torch.complex128)
    x = values.new_zeros(2, group.order).index_copy(1, support, values)
    coefficients = fourier.transform(x, group)
    for irrep, block in zip(group.irreps, coefficients, strict=True):
        assert_close(block, torch.einsum("bu,uij->bij", values, irrep.matrices(support)))
    assert_close(fourier.inverse(coefficients), x)


def test_the_spectrum_on_s6_is_the_orbit_matrixs():
    group = groups.symmetric(6)
    x = randn(group.order)
    expected = torch.linalg.svdvals(x[group.table()]).pow(2 / 3).sum() ** 1.5
    assert_close(gbias.spectrum(x[None], group).norm(2 / 3), [expected])


def test_a_function_of_one_points_image_has_two_irreps():
    x = randn(8)[[images[3] for images in S8.elements]]
    spectrum = gbias.spectrum(x[None], S8)
    assert spectrum.rank().tolist() == [8]
    assert_close(gbias.spectrum(x.float()[None], S8).norm(0.25), spectrum.norm(0.25), 1e-5)


@pytest.mark.parametrize("batch", [(0,), (), (2, 3)])
def test_any_leading_axes(batch):
    x = randn(*batch, 720)
    restored = fourier.inverse(fourier.transform(x, "S6"))
    assert restored.shape == x.shape
    assert torch.allclose(restored, x)


def test_gradients():
    group, x = groups.symmetric(6), randn(720).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: fourier.cross_correlate(x, x, group), x, fast_mode=True)


@pytest.mark.slow
def test_a_g_cnn_on_s8_is_trained_and_analysed():
    model, x = linear.GCNN(S8, 2).double(), randn(4, S8.order)
    history = linear.train(model, x, [1, -1, 1, -1], steps=60, progress=False)
    assert history.margin[-1] > 0
    assert_close(model(x), x @ model.linearization())
    assert_close(gbias.analyze(model, x).norm[:1], gbias.spectrum(model.linearization()[None], S8).norm(1))


def test_a_set_model_is_analysed_under_the_permutations_of_its_points():
    matrices = np.eye(8)[np.array(S8.elements)].swapaxes(1, 2)
    model = nn.Linear(8, 1, dtype=torch.float64)
    result = gbias.analyze(model, randn(2, 8), spaces.from_matrices(S8, matrices), depth=2)
    w = model.weight.detach()[0]
    mean, rest = w.sum().abs() / math.sqrt(8), (w - w.mean()).norm()
    assert_close(result.norm, [math.sqrt(S8.order) * (mean + math.sqrt(7) * rest)] * 2)


def test_the_dimensions_of_s10_follow_the_hook_length_formula():
    def by_hooks(shape):
        cells = [(row, column) for row, length in enumerate(shape) for column in range(length)]
        rows, columns = Counter(row for row, _ in cells), Counter(column for _, column in cells)
        return math.factorial(10) // math.prod(rows[i] - j + columns[j] - i - 1 for i, j in cells)

    irreps = groups.symmetric(10).irreps
    assert len(irreps) == 42
    assert [irrep.dim for irrep in irreps] == [by_hooks(map(int, i.label[1:-1].split(","))) for i in irreps]


def test_all_matrices_of_a_large_irrep_are_refused():
    with pytest.raises(ValueError, match="fewer elements"):
        S8.irreps[-1].matrices()
