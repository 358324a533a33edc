"""How large a group may be. Each limit is checked before anything of that size is allocated."""

MAX_ORDER = 2**26
"""Abelian groups and products, which store nothing larger than a few signals."""

MAX_ENUMERATED_ORDER = 5040
"""Groups that are held as a table, with every irrep's matrix at every element."""

MAX_SQUARE_ORDER = 10_000
"""Results with order² entries: the table and the dense Fourier matrices."""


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
