"""Which of a model's inputs a space moves: one tensor, or a graph's positions with its cell and vectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from torch import Tensor

from gbias.models import POSITIONS, Leaf, Path
from gbias.plugin import Foreign
from gbias.spaces import Orbit, SpaceLike, doubts_about, read_mover, with_fibre

# Their rows are Cartesian vectors, in ASE, torch_geometric, e3nn, MACE, NequIP, SevenNet and SchNetPack.
_VECTORS = (
    *("cell", "lattice", "box", "cell_lattice_vectors", "edge_vec", "edge_vectors", "offsets"),
    *("forces", "force", "velocities", "vel", "normal"),
)
_FEATURES = ("x", "node_attrs")


class Motion:
    """`moved` are the leaves that `mover` acts on, and `doubts` are what a user must be warned of."""

    def __init__(self, found: list[Leaf], space: SpaceLike, declared: Foreign, names: Sequence[str]) -> None:
        by_name = {_name(leaf): leaf for leaf in reversed(found)}
        if unknown := [name for name in names if all(leaf.name != name for leaf in found)]:
            known = ", ".join(repr(leaf.name) for leaf in found)
            raise ValueError(f"moves={unknown[0]!r} names no input. The tensors are {known}.")
        named = [leaf for name in names for leaf in found if leaf.name == name]
        likely = [
            by_name[name]
            for name in (*POSITIONS, "x")
            if name in by_name and len(found[0].path) + len(found) > 2
        ]
        real = [leaf for leaf in found if leaf.tensor.is_floating_point()]
        fitting = [leaf for leaf in likely if leaf in real and _fits(space, leaf)]
        lead = [*named, *fitting, *(likely or real), *found][0]
        shape = tuple(lead.tensor.shape)
        typed = with_fibre(space, declared if lead.feature_type is None else lead.feature_type)
        self.mover = read_mover(typed, shape)
        self.doubts = doubts_about(space, shape) if lead.feature_type is None else []
        axes = self.mover.action.shape
        alike = [leaf for leaf in real if leaf is not lead and _holds(leaf, axes)]
        if names:
            self.moved = named
            for leaf in named:
                if not _holds(leaf, axes):
                    self.mover.action.bind(leaf.tensor.shape)
            return
        are_points = _name(lead) in POSITIONS and len(axes) == 1
        self.moved = [lead, *(leaf for leaf in alike if are_points and _is_vector(leaf, by_name))]
        still = [leaf for leaf in alike if leaf not in self.moved and not (are_points and _is_count(leaf))]
        if still:
            wanted = [leaf.name for leaf in (*self.moved, *still)]
            self.doubts.append(
                f"The group moves the input {lead.name!r}, and {', '.join(repr(leaf.name) for leaf in still)} "
                f"of a like shape stays as it is. Say which inputs move, as in moves={wanted}."
            )

    def along(self, orbit: Orbit) -> Iterator[Callable[[Leaf], Tensor]]:
        """For each element, what becomes of each leaf."""
        paths = [leaf.path for leaf in self.moved]
        for moved in zip(*(orbit.of(self.batch(leaf)) for leaf in self.moved), strict=True):
            yield partial(_replaced, dict(zip(paths, moved, strict=True)))

    def batch(self, leaf: Leaf) -> Tensor:
        return leaf.tensor.detach().reshape(-1, *self.mover.action.shape)


def _replaced(moved: Mapping[Path, Tensor], leaf: Leaf) -> Tensor:
    return moved[leaf.path].reshape(leaf.tensor.shape) if leaf.path in moved else leaf.tensor.detach()


def _name(leaf: Leaf) -> str:
    return leaf.name.lstrip("_").lower()


def _fits(space: SpaceLike, leaf: Leaf) -> bool:
    try:
        return bool(read_mover(space, tuple(leaf.tensor.shape)))
    except ValueError:
        return False


def _holds(leaf: Leaf, axes: tuple[int, ...]) -> bool:
    shape = leaf.tensor.shape
    is_flat_cell = _name(leaf) in _VECTORS[:4] and shape[-1:] == (axes[0] ** 2,)
    return bool(shape.numel()) and (is_flat_cell or shape[1:][-len(axes) :] == axes)


def _is_vector(leaf: Leaf, by_name: dict[str, Leaf]) -> bool:
    """Some libraries count a neighbour's shift in cells, and others give it as a vector."""
    if _name(leaf) in ("shifts", "offsets"):
        return "unit_shifts" in by_name or not _is_count(leaf)
    return _name(leaf) in _VECTORS


def _is_count(leaf: Leaf) -> bool:
    return _name(leaf) in _FEATURES or bool((leaf.tensor == leaf.tensor.round()).all())
