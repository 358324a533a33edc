"""How large a group may be. Each limit is checked before anything of that size is allocated."""

from gbias.common import whole_number

MAX_ORDER = 2**26
"""Abelian groups and products, which store nothing larger than a few signals."""

MAX_FACTORS = MAX_ORDER.bit_length() - 1
"""Of a direct product, each of which takes an axis."""

MAX_ENUMERATED_ORDER = 5040
"""Groups that are held as a table, with every irrep's matrix at every element."""

MAX_SYMMETRIC_POINTS = 10
"""The transform on Sn holds matrices of n · n! entries, which is 0.3 GB here."""

MAX_SQUARE_ORDER = 10_000
"""Results with order² entries: the table and the dense Fourier matrices."""

MAX_DEGREE = 128
"""SO(3), O(3), SU(2) and the sphere. The table of SO(3) grows as the fourth power, to 0.8 GB here."""

MAX_PLANAR_DEGREE = 4096
MAX_GRID_POINTS = 2**26
MAX_GRID_AXES = 16
MAX_RINGS = 2048

MAX_ENTRIES = 2**27
"""A Lie group's table, or one batch of its elements or irrep matrices."""


def check_degree(max_degree: int, limit: int, name: str) -> int:
    degree = whole_number(max_degree, "max_degree", minimum=0)
    if degree > limit:
        raise ValueError(
            f"The band is too large: max_degree is {degree:,}, and the limit for {name} is {limit:,}. "
            "Use a lower degree: a spectrum reports the energy that lies beyond it."
        )
    return degree


def check_entries(entries: int, what: str, remedy: str = "Take fewer elements at a time.") -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. {remedy}")


def check_order(order: int, name: str) -> None:
    if order > MAX_ORDER:
        raise ValueError(
            f"{name} is too large: it has order {order:,}, and the limit is {MAX_ORDER:,}. Use a subgroup."
        )


def too_large_to_enumerate(what: str) -> ValueError:
    return ValueError(
        f"{what} is too large to enumerate: the limit is {MAX_ENUMERATED_ORDER:,} elements. Use a subgroup, "
        "or build it with groups.direct_product or groups.semidirect_product, which need no table."
    )


def check_square(order: int, what: str) -> None:
    if order > MAX_SQUARE_ORDER:
        raise ValueError(
            f"{what} of a group of order {order:,} is too large: the limit is order {MAX_SQUARE_ORDER:,}. "
            "gbias.spectrum and gbias.fourier.transform work without it."
        )
