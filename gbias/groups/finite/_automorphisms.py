"""A user's description of how one group acts on an abelian one, as integer matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from jaxtyping import Int

from gbias import common
from gbias.common import as_array, whole_number
from gbias.groups.finite._abelian import Abelian, abelian_from_table
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._words import extend_homomorphism, reachable


def as_abelian(group: FiniteGroup) -> Abelian:
    if isinstance(group, Abelian):
        return group
    generators = np.array(group.generators, dtype=np.int64)
    products = group._multiply(generators[:, None], generators)
    if (products != products.T).any():
        raise ValueError(
            f"The normal subgroup must be abelian, and {group.name} is not. It is the first argument; "
            "for other extensions use groups.from_permutations or groups.from_table."
        )
    return abelian_from_table(group.table().numpy(), group.identity, group.name, group.elements)


def read_action(
    normal: Abelian, acting: FiniteGroup, action: Mapping[int, common.ArrayLike] | Iterable[common.ArrayLike]
) -> Int[np.ndarray, "acting axes axes"]:
    moduli = np.array(normal.moduli)[:, None]
    axes = len(moduli)

    def compose(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b % moduli

    given = _by_element(acting, action)
    elements = np.array([h for h, _ in given], dtype=np.int64)
    images = np.array([_matrix(normal, value, h) for h, value in given], dtype=np.int64).reshape(-1, axes, axes)
    # Where every element is given, the generators settle all the others.
    leading = np.isin(elements, acting.generators) | (len(set(elements)) < acting.order)
    powers = _with_squares(acting, elements[leading], images[leading], compose)
    strides = acting._multiply(np.array(list(powers), dtype=np.int64)[:, None], np.arange(acting.order))
    if len(reachable(strides, acting.identity)) < acting.order:
        raise ValueError(
            f"The elements {elements.tolist()} do not generate {acting.name}. "
            f"Give the action of generators, such as {list(acting.generators)}."
        )
    unit = np.eye(axes, dtype=np.int64) % moduli
    maps = np.array(list(powers.values()), dtype=np.int64).reshape(-1, axes, axes)
    matrices = extend_homomorphism(strides, acting.identity, maps, unit, compose)
    steps = acting._multiply(elements[leading, None], np.arange(acting.order))
    broken = (matrices[steps] != compose(images[leading, None], matrices)).any(axis=(1, 2, 3))
    culprits = [*elements[leading][broken], *elements[(matrices[elements] != images).any(axis=(1, 2))]]
    if culprits:
        raise ValueError(
            f"The action is not a homomorphism into the automorphisms of {normal.name}: the map of element "
            f"{culprits[0]} breaks a relation of {acting.name}. The map of gh must be h's map, then g's."
        )
    return matrices


def _with_squares(
    acting: FiniteGroup, elements: np.ndarray, images: np.ndarray, compose: Callable[..., np.ndarray]
) -> dict[int, np.ndarray]:
    """The maps of the elements and of their repeated squares, which keep the words short in a long cycle."""
    powers: dict[int, np.ndarray] = {}
    for _ in range(acting.order.bit_length()):
        powers = dict(zip(elements.tolist(), images, strict=True)) | powers
        elements, images = acting._multiply(elements, elements), compose(images, images)
    return powers


def _by_element(
    acting: FiniteGroup, action: Mapping[int, common.ArrayLike] | Iterable[common.ArrayLike]
) -> list[tuple[int, common.ArrayLike]]:
    if isinstance(action, Mapping):
        given = [(whole_number(h, "A key of action", minimum=0), value) for h, value in action.items()]
        if any(h >= acting.order for h, _ in given):
            raise ValueError(f"The keys of action must be element indices below {acting.order}.")
        return given
    if not isinstance(action, Iterable):
        raise TypeError(f"action must be a list or a dict of automorphisms, received {action!r}.")
    maps = list(action)
    for elements in (range(acting.order), acting.generators):
        if len(maps) == len(elements):
            return list(zip(elements, maps, strict=True))
    raise ValueError(
        f"action has {len(maps)} maps. Expected one for each of the {len(acting.generators)} generators of "
        f"{acting.name}, or for each of its {acting.order} elements."
    )


def _matrix(normal: Abelian, value: common.ArrayLike, h: int) -> Int[np.ndarray, "axes axes"]:
    moduli = np.array(normal.moduli)
    axes = len(moduli)
    numbers = as_array(value, f"The map of element {h}")
    if numbers.dtype.kind in "fc":
        # Beyond 2⁵³ a float has lost its last digits, which are all that counts here.
        if not (np.abs(numbers) < 2**53).all() or (np.abs(numbers - numbers.real.round()) >= 1e-6).any():
            raise ValueError(f"The map of element {h} must hold whole numbers below 2⁵³, received {value!r}.")
        numbers = numbers.real.round()
    numbers = numbers.astype(np.int64)
    is_homomorphism = True
    if numbers.ndim == 0:
        matrix = numbers * np.eye(axes, dtype=np.int64)
    elif numbers.shape == (axes, axes) and normal._cells is None:
        matrix = numbers
    elif numbers.shape == (normal.order,):
        matrix = normal._coordinates(numbers[normal._units] % normal.order).T
        images = normal._element_at(normal._coordinates(np.arange(normal.order)) @ matrix.T)
        is_homomorphism = bool((images == numbers).all())
    else:
        as_matrix = f"a {axes} x {axes} matrix, " if normal._cells is None else ""
        raise ValueError(
            f"The map of element {h} has shape {numbers.shape}. Expected {as_matrix}a multiplier, or the "
            f"images of all {normal.order} elements of {normal.name}."
        )
    matrix = matrix % moduli[:, None]
    if not is_homomorphism or (matrix * moduli % moduli[:, None]).any():
        raise ValueError(f"The map of element {h} is not an automorphism: it breaks sums in {normal.name}.")
    return matrix
