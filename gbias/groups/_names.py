"""Groups from what users pass: a name as people type it, or a framework's group."""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import overload

from gbias.groups._group import SampledGroup
from gbias.groups._limits import MAX_FACTORS, too_large_to_enumerate
from gbias.groups.finite._abelian import cyclic
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._dihedral import dihedral
from gbias.groups.finite._enumerated import quaternion
from gbias.groups.finite._permutations import from_permutations
from gbias.groups.finite._product import product_of
from gbias.groups.finite._symmetric import symmetric
from gbias.groups.lie._circle import o2, so2
from gbias.groups.lie._product import lie_product
from gbias.groups.lie._rotations import o3, so3
from gbias.groups.lie._su2 import su2
from gbias.plugin import Foreign, first_answer

GroupLike = SampledGroup | str | Foreign
"""What `as_group` takes."""

DEFAULT_DEGREE = 4

_LONGEST = 200
_LIE = {"so2": so2, "u1": so2, "o2": o2, "so3": so3, "o3": o3, "su2": su2}
_LIE_NAME = re.compile(r"(so|su|o|u)(\d|\(\d\))(?:,?uptodegree(\d+))?")
_FACTOR = re.compile(r"z/(\d+)z?|([czdsaq])(?:(\d+)|\((\d+)\))")
_POWER = re.compile(r"\^(\d+)")
_ON_SQUARES = re.compile("p[124]|p211|[pc](mm?|1m1|2mm)|p4mm?")
_ON_HEXAGONS = {  # A turn and a mirror, in the basis of two steps that are 120 degrees apart.
    "p3": '"C3", [[[0, -1], [1, -1]]]',
    "p3m1": '"D3", [[[0, -1], [1, -1]], [[0, -1], [-1, 0]]]',
    "p31m": '"D3", [[[0, -1], [1, -1]], [[0, 1], [1, 0]]]',
    "p6": '"C6", [[[1, -1], [1, 0]]]',
    **dict.fromkeys(["p6m", "p6mm"], '"D6", [[[1, -1], [1, 0]], [[0, 1], [1, 0]]]'),
}
_EXAMPLES = 'Write it as in "C12", "D4", "S5", "A4", "Q8", "C28 x C28 x D4", "C2^3" or "SO(3) up to degree 8".'


def as_group(value: GroupLike) -> SampledGroup:
    """The gbias group that a value stands for.

    Args:
        value: A group, a name that `groups.from_name` reads, or a group of a library that has a plugin, such as
            escnn.

    Returns:
        A finite group or a band-limited Lie group.

    Examples:
        >>> import gbias
        >>> gbias.as_group("D4")
        D4 (order 8)
    """
    group = find_group(value)
    if group is None:
        raise TypeError(
            "Expected a finite group or a band-limited one, such as groups.dihedral(4), groups.so3(8), "
            f"groups.from_table(table) or an escnn group, received {type(value).__name__}."
        )
    return group


def as_finite_group(value: GroupLike, purpose: str) -> FiniteGroup:
    group = as_group(value)
    if not isinstance(group, FiniteGroup):
        raise ValueError(f"{purpose} needs a finite group with all its irreps, received {group.name}.")
    return group


def find_group(value: object) -> SampledGroup | None:
    if isinstance(value, str):
        return from_name(value)
    return value if isinstance(value, SampledGroup) else first_answer("as_group", value)


@overload
def direct_product(*factors: FiniteGroup) -> FiniteGroup: ...
@overload
def direct_product(*factors: GroupLike) -> SampledGroup: ...
def direct_product(*factors: GroupLike) -> SampledGroup:
    """The group of tuples, with one element from each factor.

    Irreps have labels such as "k=(1,0) x E1". With a Lie group among the factors the measure has mass 1, so a
    sum over a finite factor becomes a mean, and calls that move an input refuse the product.

    Args:
        *factors: Finite groups, band-limited Lie groups, or their names.

    Returns:
        The product. A signal on it is a flattened array with one axis for each factor, in row-major order.
        With a Lie group among them it is not flattened: `grid_shape` is that of the factors, side by side.

    Examples:
        >>> from gbias import groups
        >>> groups.direct_product("C28", "C28", groups.dihedral(4))
        C28 x C28 x D4 (order 6,272)
        >>> groups.direct_product(groups.so3(2), "S3").grid_shape
        (6, 6, 6, 6)
    """
    groups = [as_group(factor) for factor in factors]
    if any(math.isinf(group.order) for group in groups):
        return lie_product(groups)
    return product_of([as_finite_group(group, "A direct_product of finite groups") for group in groups])


def from_name(name: str) -> SampledGroup:
    """A group by its name. Case, spaces, underscores and braces do not matter.

    Args:
        name: Cn or Zn, Dn of order 2n, Sn up to 10, An up to 7, Q8, a Lie group such as "SO(3) up to degree 8",
            or their direct products and powers, as in "C28^2 x D4".

    Returns:
        The group. A Lie group goes up to degree 4 unless its name says otherwise.

    Examples:
        >>> from gbias import groups
        >>> groups.from_name("c_28 × Z28 × d(4)"), groups.from_name("so3 up to degree 8")
        (C28 x C28 x D4 (order 6,272), SO(3) up to degree 8)
    """
    if not isinstance(name, str):
        raise TypeError(f"A group's name must be a string, received {type(name).__name__}.")
    if len(name) > _LONGEST:
        raise ValueError(
            f"A group's name has at most {_LONGEST} characters, received {len(name):,}. Use powers, as in C2^8."
        )
    try:
        return _from_spelling(_spelling(name))
    except _Unreadable as error:
        raise ValueError(f"Cannot read the group {name!r}. {error}") from None


class _Unreadable(Exception):
    pass


def _spelling(name: str) -> str:
    # Before normalising, which would turn C2³ into C23.
    text = unicodedata.normalize("NFKC", re.sub("([⁰¹²³⁴-⁹]+)", r"^\1", name)).lower()
    if re.search(r"\d[\s_{}]+\d", text):
        raise _Unreadable("Two numbers stand side by side. Put x between factors, or ^ before a power.")
    text = re.sub(r"\\times|[×*]", "x", text.replace("**", "^"))
    return re.sub(r"\\math[a-z]+|[\s_{}$-]", "", text)


@lru_cache(maxsize=16)
def _from_spelling(text: str) -> SampledGroup:
    if re.search("[:⋊⋉]", text):
        raise _Unreadable("A name does not fix a semidirect product's action. Use groups.semidirect_product.")
    if re.fullmatch(r"[pc]\d*[mg]\w*|p\d+", text):
        raise _Unreadable(_plane_group_remedy(text))
    factors, rest = _read_product(text)
    if rest:
        raise _Unreadable(_EXAMPLES)
    return direct_product(*factors)


def _plane_group_remedy(name: str) -> str:
    if _ON_SQUARES.fullmatch(name):
        return f'A plane group depends on the size of the image, so it is a space: spaces.image("{name}").'
    if name in _ON_HEXAGONS:
        return (
            "It does not keep a square grid. For signals on that group, over a periodic hexagonal grid of side "
            f'12, use groups.semidirect_product("C12 x C12", {_ON_HEXAGONS[name]}).'
        )
    return 'Of the plane groups, gbias has those without glides, as spaces such as spaces.image("p4m").'


def _read_product(text: str) -> tuple[list[SampledGroup], str]:
    """The factors at the start of the text, and what follows them."""
    if text.startswith("("):
        factors, text = _read_product(text[1:])
        if not text.startswith(")"):
            raise _Unreadable(_EXAMPLES)
        text = text[1:]
    elif (lie := _LIE_NAME.match(text)) and (build := _LIE.get(lie[1] + lie[2].strip("()"))):
        factors = [build(int(lie[3] or DEFAULT_DEGREE))]
        text = text[lie.end() :]
    elif factor := _FACTOR.match(text):
        factors = [_factor(factor[2] or "z", int(factor[1] or factor[3] or factor[4]))]
        text = text[factor.end() :]
    else:
        raise _Unreadable(_EXAMPLES)
    if power := _POWER.match(text):
        if not 0 < int(power[1]) * len(factors) <= MAX_FACTORS:
            raise _Unreadable(f"A power must have from 1 to {MAX_FACTORS} factors. Use a subgroup.")
        factors, text = factors * int(power[1]), text[power.end() :]
    if not text.startswith("x"):
        return factors, text
    others, text = _read_product(text[1:])
    return factors + others, text


@lru_cache(maxsize=16)
def _factor(letter: str, n: int) -> FiniteGroup:
    """Kept, so that a name which repeats a large table builds it once."""
    return _FINITE[letter](n)


def _alternating(points: int) -> FiniteGroup:
    if points > 7:
        raise too_large_to_enumerate(f"A{points}")
    if points < 3:
        return cyclic(min(points, 1))
    group = from_permutations([f"(1,2,{last})" for last in range(3, points + 1)])
    group.name = f"A{points}"
    return group


def _quaternion(order: int) -> FiniteGroup:
    if order != 8:
        raise _Unreadable("Of the quaternion groups only Q8 has a name. Use groups.from_permutations.")
    return quaternion()


_FINITE: dict[str, Callable[[int], FiniteGroup]]
_FINITE = {"c": cyclic, "z": cyclic, "d": dihedral, "s": symmetric, "a": _alternating, "q": _quaternion}
