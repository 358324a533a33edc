import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gbias import groups
from tests.cases import shuffled_table

SPELLINGS = {
    "array": lambda table: table,
    "tensor": torch.tensor,
    "list": np.ndarray.tolist,
    "1-based": lambda table: (table + 1).tolist(),
    "floats": lambda table: table + 1.0,
    "padded text": lambda table: [[f" {entry + 1}" for entry in row] for row in table],
    "rows of tensors": lambda table: list(torch.tensor(table)),
    "names": lambda table: np.char.add("g", table.astype(str)),
    "tens": lambda table: table * 10,
    "tuples": lambda table: [[divmod(entry, 3) for entry in row] for row in table.tolist()],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("source", [groups.symmetric(3), groups.dihedral(6), groups.cyclic(12)], ids=str)
def test_a_table_keeps_its_order_however_it_is_written(source, spelling):
    table = shuffled_table(source)
    group = groups.from_table(SPELLINGS[spelling](table))
    assert group.identity != 0
    assert (group.table().numpy() == table).all()


@pytest.mark.parametrize("labels", ["ezyx", "wzyx", "eab", "eabcd", "zyexw"])
def test_unsorted_labels_are_read_from_the_identitys_row(labels):
    table = (np.add.outer(*[range(len(labels))] * 2) - max(labels.find("e"), 0)) % len(labels)
    group = groups.from_table([[labels[entry] for entry in row] for row in table])
    assert group.elements == tuple(labels)
    assert (group.table().numpy() == table).all()


def test_labels_settle_the_order_of_the_rows():
    units = [1, 2, 4, 3]
    table = np.outer(units, units) % 5
    with pytest.raises(ValueError, match="labels="):
        groups.from_table(table)
    assert torch.equal(groups.from_table(table, labels=units).table(), groups.cyclic(4).table())


@given(st.integers(0, 11), st.integers(0, 11), st.integers(1, 11))
def test_one_wrong_entry_is_caught_with_a_triple_that_really_fails(row, column, change):
    table = shuffled_table(groups.dihedral(6))
    table[row, column] = (table[row, column] + change) % 12
    with pytest.raises(ValueError, match="not associative") as error:
        groups.from_table(table)
    a, b, c = map(int, re.search(r"triple \((\d+), (\d+), (\d+)\)", str(error.value)).groups())
    assert table[table[a, b], c] != table[a, table[b, c]]


LOOP = [[0, 1, 2, 3, 4], [1, 0, 3, 4, 2], [2, 4, 0, 1, 3], [3, 2, 4, 0, 1], [4, 3, 1, 2, 0]]


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (LOOP, ValueError, "triple"),
        ([["eabcd"[entry] for entry in row] for row in LOOP], ValueError, r"triple \('a'"),
        ([["e", "a", "b"], ["a", "b", "e"], ["b", "e", "b"]], ValueError, "triple"),
        ([[0, 0], [0, 1]], ValueError, "no inverse"),
        ([[0, 1], [1, 7]], ValueError, "not closed"),
        ([[0, 1, 2], [1, 2, 0]], ValueError, "expected 2 entries in row 0, received 3"),
        ([["a", "a"], ["b", "b"]], ValueError, "identity"),
        ([list("xzey"), list("zeyx"), list("eyxz"), list("yxze")], ValueError, "could be"),
        ([], ValueError, "empty"),
        ("[[1, 2], [2, 1]]", TypeError, "json.loads"),
        (np.broadcast_to(0, (10**5, 10**5)), ValueError, "too large to enumerate"),
    ],
)
def test_what_is_no_group_is_refused(table, error, message):
    with pytest.raises(error, match=message):
        groups.from_table(table)
