import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sympy.combinatorics import Permutation, PermutationGroup

from gbias import groups
from gbias.groups import cyclic, dihedral, direct_product, quaternion, semidirect_product
from tests.cases import p4m, plane


@given(st.lists(st.permutations(range(6)), min_size=1, max_size=3))
def test_permutation_groups_agree_with_sympy(generators):
    expected = PermutationGroup([Permutation(generator) for generator in generators])
    group = groups.from_permutations(generators)
    assert list(group.elements) == sorted(tuple(g.array_form) for g in expected.elements)
    assert [list(group.elements[g]) for g in group.generators] == generators


@pytest.mark.parametrize(
    "generators",
    [
        [[2, 3, 1, 4], [2, 1, 4, 3]],
        np.array([[1, 2, 0, 3], [1, 0, 3, 2]], dtype=float),
        torch.tensor([[1, 2, 0, 3], [1, 0, 3, 2]]),
        [(1, 2, 0), (1, 0, 3, 2)],
        ["(1,2,3)", " (1 2) (3, 4)"],
        [Permutation(0, 1, 2), Permutation(0, 1)(2, 3)],
    ],
)
def test_permutations_as_people_write_them(generators):
    clean = groups.from_permutations([[1, 2, 0, 3], [1, 0, 3, 2]])
    group = groups.from_permutations(generators)
    assert (group.elements, group.generators) == (clean.elements, clean.generators)


def test_a_direct_product_is_row_major():
    a, b, c = cyclic(3), dihedral(3), cyclic(2)
    expected = (
        a.table()[:, None, None, :, None, None] * 12
        + b.table()[:, None, None, :, None] * 2
        + c.table()[:, None, None]
    )
    product = direct_product(a, b, c)
    assert torch.equal(product.table(), expected.reshape(36, 36))
    assert product.elements[1 * 12 + 4 * 2 + 1] == (1, (1, 1), 1)


@pytest.mark.parametrize(
    "action",
    [
        [[[2]]],
        [1, 2, 4],
        {2: 4},
        [[0, 2, 4, 6, 1, 3, 5]],
        np.array([2.0]),
        torch.arange(7) * torch.tensor([[1], [2], [4]]) % 7,
    ],
)
def test_every_way_to_give_an_action(action):
    h, a = np.divmod(np.arange(21), 7)
    expected = (h[:, None] + h) % 3 * 7 + (a[:, None] + 2 ** h[:, None] * a) % 7
    assert (semidirect_product(cyclic(7), cyclic(3), action).table().numpy() == expected).all()


def test_any_abelian_group_can_be_the_normal_subgroup():
    alternating = semidirect_product(dihedral(2), cyclic(3), [[0, 2, 3, 1]])
    assert [irrep.dim for irrep in alternating.irreps] == [1, 1, 1, 3]


def test_large_products_know_their_irreps():
    for group in (direct_product(plane(28), dihedral(4)), p4m(28), p4m(224)):
        assert sum(irrep.dim**2 for irrep in group.irreps) == group.order


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cyclic(0), ValueError, "at least 1"),
        (lambda: cyclic(2.5), TypeError, "whole number"),
        (lambda: dihedral("4"), TypeError, "whole number"),
        (lambda: cyclic(10**12), ValueError, "too large"),
        (lambda: dihedral(10**30), ValueError, "too large"),
        (lambda: direct_product(*[quaternion()] * 20), ValueError, "too large"),
        (lambda: direct_product(cyclic(2), 3), TypeError, "Expected a finite group"),
        (lambda: groups.symmetric(11), ValueError, "limit is S10"),
        (lambda: groups.symmetric(10**9), ValueError, "limit is S10"),
        (lambda: groups.from_permutations([[*range(1, 30), 0], [1, 0]]), ValueError, "too large to enumerate"),
        (lambda: groups.from_permutations([[0, 0, 1]]), ValueError, "Generator 0 is not a permutation"),
        (lambda: groups.from_permutations([1, 2, 0]), ValueError, "list of such lists"),
        (lambda: groups.from_permutations(["(123)"]), ValueError, "disjoint cycles"),
        (lambda: groups.from_permutations(["(0,1)"]), ValueError, "run from 1"),
        (lambda: groups.from_permutations([]), ValueError, "no generators"),
        (lambda: p4m(224).table(), ValueError, "limit is order 10,000"),
        (lambda: semidirect_product(quaternion(), cyclic(2), [1]), ValueError, "must be abelian"),
        (lambda: semidirect_product(cyclic(7), cyclic(3), [3]), ValueError, "not a homomorphism"),
        (lambda: semidirect_product(cyclic(7), cyclic(3), [1, 2, 2]), ValueError, "not a homomorphism"),
        (lambda: semidirect_product(cyclic(4), cyclic(2), [2]), ValueError, "not a homomorphism"),
        (lambda: semidirect_product(cyclic(4), cyclic(2), [[0, 1, 3, 2]]), ValueError, "not an automorphism"),
        (lambda: semidirect_product(cyclic(5), cyclic(4), {2: -1}), ValueError, "do not generate"),
        (lambda: semidirect_product(cyclic(5), cyclic(4), [2, 4]), ValueError, "has 2 maps"),
        (lambda: semidirect_product(plane(5), cyclic(2), [np.eye(3)]), ValueError, "2 x 2 matrix"),
        (lambda: semidirect_product(plane(5), cyclic(2), [0.5]), ValueError, "whole numbers"),
    ],
)
def test_bad_input_names_its_cause(build, error, message):
    with pytest.raises(error, match=message):
        build()
