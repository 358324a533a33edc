from typing import Any

from gbias.common import plain_name
from gbias.groups import GroupLike, find_group
from gbias.plugin import first_answer
from gbias.spaces._base import Space
from gbias.spaces._grid import image
from gbias.spaces._irreps import from_irreps
from gbias.spaces._regular import regular

SpaceLike = Space | GroupLike
"""What `as_space` takes."""


def as_space(value: Any) -> Space:
    """The space of an escnn `FieldType`, of e3nn `Irreps` under O(3), or of signals on a group.

    The name "p4m" stands for images, "D4" for signals on that group, and "2x0e + 1o" for irreps.
    """
    if isinstance(value, str) and plain_name(value).startswith(("p", "cm", "c1m", "c2m")):
        return image(value)
    if isinstance(value, str) and value.strip()[:1].isdigit():
        return from_irreps(value)
    space = value if isinstance(value, Space) else first_answer("as_space", value)
    if space is not None:
        return space
    group = find_group(value)
    if group is None:
        raise TypeError(
            'space must be a group, a space such as spaces.image("p4m") or spaces.from_irreps("1o"), '
            f"an escnn FieldType or e3nn Irreps. Received {value!r:.60} of type {type(value).__name__}."
        )
    return regular(group)
