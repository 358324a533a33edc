import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gbias
from gbias import groups, spaces
from tests.cases import GROUP_NAMES, group_named
from tests.reference import all_values, assert_close, left_translates


@given(st.sampled_from(GROUP_NAMES), st.floats(0.1, 8).filter(lambda p: abs(p - 2) > 0.01))
def test_figures_follow_their_definitions(name, p):
    group = group_named(name)
    x = torch.randn(1, 2, group.order, dtype=torch.float64)
    values = torch.linalg.svdvals(left_translates(x[0], group).flatten(1))
    spectrum = gbias.spectrum(x, group)
    relative = values.pow(p).sum() ** (1 / p) / values.norm()
    assert_close(spectrum.norm(2)[0] ** 2, group.order * x.square().sum())
    assert_close(spectrum.norm(math.inf)[0], values[0])
    assert_close(spectrum.relative_norm(p)[0], relative)
    assert_close(spectrum.effective_rank(p)[0], relative ** (1 / (1 / p - 1 / 2)))
    assert_close(spectrum.real_norm(p)[0], x.abs().pow(p).sum() ** (1 / p))
    assert spectrum.full_rank == group.order


@pytest.mark.parametrize("p", [0.01, 2 / 3, 1, 2, 2 + 1e-12, 3, 5000, math.inf])
def test_equal_values_have_their_count_as_effective_rank(p):
    subgroup = torch.zeros(1, 24)
    subgroup[0, :6] = 1  # the permutations that fix 0
    assert_close(gbias.spectrum(subgroup, groups.symmetric(4)).effective_rank(p), [4.0], 1e-6)


def test_effective_rank_is_continuous_at_two():
    spectrum = gbias.spectrum(torch.randn(4, 24), groups.symmetric(4))
    either_side = (spectrum.effective_rank(2 - 1e-4) + spectrum.effective_rank(2 + 1e-4)) / 2
    assert_close(spectrum.effective_rank(2), either_side, 1e-7)


def test_depth_200_does_not_overflow():
    spectrum = gbias.spectrum(torch.randn(1, 6272), groups.cyclic(6272))
    total = mpmath.fsum(mpmath.mpf(value) ** 0.01 for value in all_values(spectrum).tolist())
    assert spectrum.log_norm(0.01).item() == pytest.approx(float(100 * mpmath.log(total)), rel=1e-12)
    assert 6200 < spectrum.effective_rank(0.01) < 6272
    assert spectrum.norm(2 / 20).isfinite()
    with pytest.warns(gbias.GbiasWarning, match="log_norm"):
        assert spectrum.norm(0.01).isinf()


def test_chance_is_the_level_of_noise():
    space = spaces.image("p4m")
    chance = gbias.spectrum(torch.ones(1, 28, 28), space).chance
    noise = gbias.spectrum(torch.randn(200, 28, 28), space)
    assert_close(chance.effective_rank(2 / 3).mean(), noise.effective_rank(2 / 3).mean(), 0.005)
    assert_close(chance.norm(1).mean(), noise.norm(1).mean(), 0.01)
    assert gbias.spectrum(torch.ones(1, 3, 28, 28), space).chance.rank()[0] > chance.rank()[0] == 784


def test_a_zero_sample_has_no_relative_figures():
    spectrum = gbias.spectrum(torch.stack([torch.zeros(8), torch.ones(8)]), groups.dihedral(4))
    assert spectrum.norm(1).tolist() == pytest.approx([0, 8])
    assert spectrum.rank().tolist() == [0, 1]
    assert spectrum.real_norm(1).tolist() == pytest.approx([0, 8])
    for figure in (spectrum.effective_rank(1), spectrum.effective_rank(2), spectrum.energy()[:, -1]):
        assert figure.isnan().tolist() == [True, False]
    assert "Every sample is zero" in str(gbias.spectrum(torch.zeros(1, 8), groups.dihedral(4)))


@pytest.mark.parametrize("name", ["C7", "D4", "S4", "C3 x C4 x D4"])
@pytest.mark.parametrize("channels", [1, 2])
def test_norms_are_differentiable(name, channels):
    group = group_named(name)
    x = torch.randn(2, channels, group.order, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: gbias.spectrum(v, group).norm(2 / 3), x, fast_mode=True)
    constant = torch.ones_like(x, requires_grad=True)
    assert torch.autograd.grad(gbias.spectrum(constant, group).norm(2 / 3).sum(), constant)[0].isfinite().all()


@pytest.mark.parametrize("overwrite", [lambda x: x.copy_(torch.eye(4)[:1] * 2), lambda x: x.numpy().fill(3)])
def test_an_overwritten_tensor_gives_no_wrong_real_norm(overwrite):
    x = torch.ones(1, 4)
    spectrum = gbias.spectrum(x, groups.cyclic(4))
    overwrite(x)
    assert spectrum.norm(1).item() == pytest.approx(4)
    with pytest.raises(ValueError, match="changed in place"):
        spectrum.real_norm(1)


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        lambda x: np.array(x, ">f8"),
        lambda x: x,
        torch.tensor,
        lambda x: torch.tensor(x).T.contiguous().T,
    ],
)
def test_data_as_people_hold_it(convert):
    rows = [[3, 1, 4, 1, 5, 9], [2, 6, 5, 3, 5, 8]]
    expected = gbias.spectrum(torch.tensor(rows, dtype=torch.float64), groups.dihedral(3)).norm(1)
    assert_close(gbias.spectrum(convert(rows), groups.dihedral(3)).norm(1), expected, 1e-14)


def test_bad_input_names_its_cause():
    group, x = groups.cyclic(4), torch.ones(3, 4)
    spectrum = gbias.spectrum(x, group)
    for figure in (spectrum.norm, spectrum.relative_norm, spectrum.effective_rank, spectrum.real_norm):
        for p in (0, -1, math.nan):
            with pytest.raises(ValueError, match="p must be positive"):
                figure(p)
        with pytest.raises(TypeError, match="p must be a number"):
            figure("1")
    for wrong, message in [
        (x[0], r"received \(4,\).*x\[None\]"),
        (x.T, r"expected \(batch, \.\.\., 4\), received \(4, 3\)"),
        (x[:0], "one or more samples"),
        (x / torch.tensor([[1], [0], [math.nan]]), "NaN or infinite entries in samples 1, 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            gbias.spectrum(wrong, group)
    with pytest.raises(ValueError, match="floor"):
        gbias.spectrum(x, group, floor=1)
    with pytest.raises(TypeError, match="space="):
        gbias.spectrum(x)
    with pytest.raises(TypeError, match=r"spaces\.image"):
        gbias.spectrum(x, 4)
