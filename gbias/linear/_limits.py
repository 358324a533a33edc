MAX_ENTRIES = 2**27
"""Of any one array: the weights, the constraints of a data set, their Jacobian, or a data tensor."""


def check_entries(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. {remedy}")
