import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gbias
from gbias import groups
from tests.cases import gap_entry


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("D4", ["d4", " D_4 ", "D_{4}", "D₄", "D 4", "D(4)", "$\\mathrm{D}_4$", "(D4)", "D-4"]),
        ("C12", ["Z12", "z_12", "ℤ₁₂", "Z/12Z", "\\mathbb{Z}_{12}"]),
        ("C28 x C28 x D4", ["C28xC28xD4", "(C28×C28)×D4", "c28 * c28 X d4", "C28^2 x D4", "C₂₈² \\times D₄"]),
        ("SO(3) up to degree 4", ["SO(3)", "so3", "So_3", "SO (3)"]),
        ("SU(2) up to degree 7", ["su2, up to degree 7"]),
        ("Q8", ["q_8"]),
    ],
)
def test_names_are_read_as_people_type_them(name, spellings):
    assert {groups.from_name(spelling).name for spelling in (name, *spellings)} == {name}


@pytest.mark.parametrize("name", ["A4", "A5", "S4", "C3 x Q8"])
def test_named_groups_have_gaps_irreps(name):
    irreps = sorted([irrep.dim, irrep.indicator] for irrep in groups.from_name(name).irreps)
    assert irreps == gap_entry(name)["irreps"]


@given(st.lists(st.tuples(st.sampled_from("CcZDd"), st.integers(1, 9)), min_size=1, max_size=4), st.data())
def test_a_product_has_its_factors_order_and_its_name_reads_back(factors, data):
    glue, cross = (
        data.draw(st.sampled_from(["", "_", " "])),
        data.draw(st.sampled_from(["x", " × ", "*", " X"])),
    )
    group = groups.from_name(cross.join(f"{letter}{glue}{n}" for letter, n in factors))
    assert group.order == math.prod(n * (2 if letter in "Dd" else 1) for letter, n in factors)
    assert groups.from_name(group.name).order == group.order


@given(st.text("CDQZ0123x×^()_ :²/", max_size=7))
def test_any_text_gives_a_group_or_a_value_error(text):
    try:
        outcome = groups.from_name(text).order
    except ValueError as error:
        outcome = len(str(error))
    assert outcome >= 1


def test_a_name_stands_wherever_a_group_does():
    x = torch.randn(2, 8)
    assert torch.equal(gbias.spectrum(x, "d_4").norm(1), gbias.spectrum(x, groups.dihedral(4)).norm(1))
    assert gbias.as_space(" P4M ") is gbias.spaces.image("p4m")
    assert gbias.spectrum(x, "2x0e + 2x1o").group.name == "O(3)"
    assert gbias.linear.GCNN("S3").group.order == 6
    assert groups.direct_product("C2", "D3").order == 12


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "Write it as"),
        ("E8", "Write it as"),
        ("C2 x", "Write it as"),
        ("(C2 x C3", "Write it as"),
        ("SO(4) x C2", "Write it as"),
        ("C2 8", "side by side"),
        ("(C5 x C5) : Q8", "semidirect_product"),
        ("P4M", r"spaces\.image"),
        ("Q16", "only Q8"),
        ("C0", "at least 1"),
        ("C2^999999999", "from 1 to 26"),
        ("C99999 x C99999", "too large"),
        ("A99999", "too large"),
        ("so3 up to degree 999", "too large"),
    ],
)
def test_a_name_that_cannot_be_read_says_why(name, message):
    with pytest.raises(ValueError, match=message):
        groups.from_name(name)
