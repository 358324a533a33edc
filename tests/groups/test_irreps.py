import itertools

import numpy as np
import pytest
import torch

from gbias import groups
from tests.cases import GAP_GROUPS, GROUP_NAMES, gap_entry, group_named, shuffled_table
from tests.reference import assert_close, assert_complete_unitary_irreps


def kinds(group):
    return sorted([irrep.dim, irrep.indicator] for irrep in group.irreps)


@pytest.mark.slow
@pytest.mark.parametrize("entry", GAP_GROUPS, ids=lambda entry: entry["id"])
def test_computed_irreps_agree_with_gap(entry):
    group = groups.from_permutations(entry["generators"])
    assert group.order == entry["order"]
    assert kinds(group) == entry["irreps"]
    assert_complete_unitary_irreps(group)


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUP_NAMES)
def test_built_groups_have_a_group_table_and_all_irreps(name):
    group = group_named(name)
    table = group.table()
    assert torch.equal(table[table], table[:, table])
    assert table[group.identity].tolist() == list(range(group.order))
    assert groups.from_permutations(table[[group.identity, *group.generators]]).order == group.order
    assert len(set(group.elements)) == group.order
    assert group.grid_shape == (group.order,)
    assert_complete_unitary_irreps(group)


@pytest.mark.parametrize(
    ("name", "gap_name"),
    [
        ("D4", "D8"),
        ("D9", "D18"),
        ("D12", "D24"),
        ("Q8", "Q8"),
        ("S4", "S4"),
        ("C7 : C3", "C7 : C3"),
        ("C5 : C4, dicyclic", "SmallGroup(20,1)"),
        ("C3 : Q8", "C3 : Q8"),
        ("(C5 x C5) : Q8", "SmallGroup(200,44)"),
    ],
)
def test_built_groups_are_gaps(name, gap_name):
    assert kinds(group_named(name)) == gap_entry(gap_name)["irreps"]


def test_symmetric_group_is_lexicographic_and_labelled_by_partitions():
    group = groups.symmetric(6)
    assert kinds(group) == gap_entry("S6")["irreps"]
    assert group.elements == tuple(itertools.permutations(range(6)))
    permutations = np.array(group.elements)
    assert (permutations[group.table()[100, 345]] == permutations[100][permutations[345]]).all()
    standard = next(irrep for irrep in group.irreps if irrep.label == "[5,1]")
    assert_close(standard.character(), (permutations == np.arange(6)).sum(axis=1) - 1)


def test_dihedral_labels_mean_what_they_say():
    turn, flip = groups.dihedral(6).generators
    characters = {i.label: i.character([turn, flip]).real.round().tolist() for i in groups.dihedral(6).irreps}
    assert characters == {
        "A1": [1, 1],
        "A2": [1, -1],
        "B1": [-1, 1],
        "B2": [-1, -1],
        "E1": [1, 0],
        "E2": [-1, 0],
    }


def test_computed_irreps_do_not_depend_on_the_run_or_the_threads():
    def matrices():
        return torch.cat([irrep.matrices().flatten() for irrep in groups.from_table(table).irreps])

    table = shuffled_table(groups.symmetric(5))
    first = matrices()
    assert torch.equal(matrices(), first)
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        assert_close(matrices(), first)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.slow
def test_a_table_of_order_1000_keeps_its_digits():
    source = groups.dihedral(500)
    group = groups.from_table(shuffled_table(source))
    assert kinds(group) == kinds(source)
    assert_complete_unitary_irreps(group)


def test_matrices_refuse_indices_outside_the_group():
    with pytest.raises(ValueError, match="indices from 0 to 7"):
        groups.quaternion().irreps[0].matrices([8])
