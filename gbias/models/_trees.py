"""The tensors inside a model's arguments and results: in tuples, lists, dicts, graphs and wrappers."""

import copy
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gbias.plugin import Foreign, first_answer, plugins_for

Path = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Leaf:
    """`path` holds the keys that lead to the tensor, and `feature_type` is its wrapper's."""

    path: Path
    tensor: Tensor
    feature_type: Foreign = None

    @property
    def name(self) -> str:
        return str(self.path[-1])


def is_graph_object(value: object) -> bool:
    """torch_geometric's `Data` and `Batch`, and the copies of them that other libraries carry."""
    return all(hasattr(type(value), name) for name in ("to_dict", "__setitem__", "num_nodes"))


def is_keyed(value: object) -> bool:
    return isinstance(value, Mapping) or is_graph_object(value)


def entries(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by key or index."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if is_graph_object(value):
        return value.to_dict()
    return dict(value) if isinstance(value, Mapping) else None


def leaves(value: object, path: Path = ()) -> list[Leaf]:
    if isinstance(value, Tensor):
        return [Leaf(path, value)]
    if (held := entries(value)) is not None:
        return [leaf for key, part in held.items() for leaf in leaves(part, (*path, key))]
    return [Leaf(path, *unwrapped)] if (unwrapped := first_answer("unwrap", value)) else []


def replace_leaves(value: Any, change: Callable[[Leaf], Tensor], path: Path = ()) -> Any:
    """Containers in which something changes are copied, and keep their class."""
    if isinstance(value, Tensor):
        return change(Leaf(path, value))
    if (held := entries(value)) is not None:
        changed = {key: replace_leaves(part, change, (*path, key)) for key, part in held.items()}
        return value if all(changed[key] is held[key] for key in held) else _like(value, changed)
    if unwrapped := first_answer("unwrap", value):
        tensor = change(Leaf(path, *unwrapped))
        return value if tensor is unwrapped[0] else plugins_for([value])[0].wrap(tensor, unwrapped[1])
    return value


def copied(value: Any) -> Any:
    return replace_leaves(value, lambda leaf: leaf.tensor.detach().clone())


def _like(container: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(container, tuple | list):
        return getattr(type(container), "_make", type(container))(list(parts.values()))
    if not isinstance(container, MutableMapping) and not is_graph_object(container):
        return parts
    result = copy.copy(container)
    for key, part in parts.items():
        result[key] = part
    return result
