"""Argument checks and wording that every package shares."""

import math
import operator
from collections.abc import Sequence


class GbiasWarning(UserWarning):
    """A result that needs a second look, or a measurement that a probe had to skip."""


def whole_number(value: object, name: str, minimum: int = 1) -> int:
    """`value` as an int, from Python, numpy or torch. 3.0 counts as 3."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, received {value!r}.")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, received {number}.")
    return number


def real_number(value: object, name: str) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, received {value!r}.")
    return float(value)


def positive_number(value: object, name: str) -> float:
    if not 0 < (number := real_number(value, name)) < math.inf:
        raise ValueError(f"{name} must be positive and finite, received {value!r}.")
    return number


def truth_value(value: object, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, received {value!r}.")
    return bool(value)


def one_of(value: object, choices: Sequence[str], name: str) -> str:
    """The choice that `value` spells, in any case and with any separators."""
    for choice in choices:
        if plain_name(str(value)).replace("-", "") == plain_name(choice).replace("-", ""):
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, received {value!r}.")


def plain_name(name: str) -> str:
    """A group's name without the case and punctuation that vary from writer to writer."""
    return "".join(character for character in name.lower() if character not in " \t\n_(){}")


def name_samples(indices: Sequence[int], most: int = 8) -> str:
    shown = ", ".join(map(str, indices[:most]))
    rest = f" and {len(indices) - most} more" if len(indices) > most else ""
    return f"sample{'s' if len(indices) > 1 else ''} {shown}{rest}"
