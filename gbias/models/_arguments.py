"""From what a user passes as `inputs` to the arguments of one call of the model, or of many."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from gbias.common import GbiasWarning
from gbias.models._isolation import untouched_streams
from gbias.models._trees import entries, is_graph_object, leaves, replace_leaves

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Signature:
    """The parameters of a model's forward: those that can be given by position, all, and the required ones."""

    positional: list[str]
    names: list[str]
    required: list[str]
    takes_more: bool = False
    takes_any_name: bool = False

    def arguments(self, inputs: Any, kwargs: Mapping[str, Any]) -> Arguments:
        """A tuple is several arguments, and so is a dict whose keys name them. All else is one."""
        required = [name for name in self.required if name not in kwargs]
        if isinstance(inputs, tuple) and not hasattr(inputs, "_fields"):
            if len(inputs) > len(self.positional) and not self.takes_more:
                raise TypeError(
                    f"inputs holds {len(inputs)} arguments, and the model takes {len(self.positional)}. "
                    "Leave out the labels. If the model takes the tuple whole, pass (inputs,)."
                )
            return inputs, dict(kwargs)
        if isinstance(inputs, Mapping) or is_graph_object(inputs):
            held = entries(inputs) or {}
            named = {key: held[key] for key in held if key in self.names or self.takes_any_name}
            has_required = all(name in held for name in required)
            is_all_named = isinstance(inputs, Mapping) and all(key in self.names for key in held)
            names_several = len(held.keys() & self.names) > 1
            if has_required and (names_several or is_all_named or not (self.positional or self.takes_more)):
                return (), {**named, **kwargs}
        elif isinstance(inputs, list) and inputs and all(isinstance(part, Tensor) for part in inputs):
            if len(required) > 1 or len({part.shape for part in inputs}) > 1:
                return self.arguments(tuple(inputs), kwargs)
            if inputs[0].ndim > 1:
                raise TypeError(
                    "A list of tensors may be samples, batches, or a batch and its labels. Pass "
                    "torch.stack(inputs) for samples, iter(inputs) for batches, or inputs[0] without labels."
                )
            inputs = torch.stack(inputs)
        return (inputs,), dict(kwargs)

    def batch_arguments(self, batch: Any, kwargs: Mapping[str, Any]) -> Arguments:
        """What follows the required arguments in a loader's batch is taken for labels."""
        if isinstance(batch, tuple | list) and not hasattr(batch, "_fields"):
            taken = max(1, len([name for name in self.required if name not in kwargs]))
            if batch[taken:] and (unfilled := [name for name in self.positional[taken:] if name not in kwargs]):
                warnings.warn(
                    f"Item {taken} of each batch is taken for labels, and not passed as {unfilled[0]!r}. "
                    "To pass it, have the loader yield dicts.",
                    GbiasWarning,
                    stacklevel=1,
                )
            batch = tuple(batch[:taken])
            batch = batch if len(batch) > 1 else batch[0]
        return self.arguments(batch, kwargs)


def signature_of(model: nn.Module) -> Signature:
    forward: Any = getattr(model, "_orig_mod", model).forward
    if hasattr(forward, "schema"):
        scripted = forward.schema.arguments[1:]
        names = [argument.name for argument in scripted]
        return Signature(names, names, [each.name for each in scripted if not each.has_default_value()])
    parameters = inspect.signature(forward).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Signature(
        [each.name for each in named if each.kind != each.KEYWORD_ONLY],
        [each.name for each in named],
        [each.name for each in named if each.default is each.empty],
        inspect.Parameter.VAR_POSITIONAL in kinds,
        inspect.Parameter.VAR_KEYWORD in kinds,
    )


def is_many_batches(inputs: Any) -> bool:
    if isinstance(inputs, Dataset):
        raise TypeError("inputs is a Dataset. Wrap it in a DataLoader, which sets the size of a batch.")
    if isinstance(inputs, list) and inputs:
        return entries(inputs[0]) is not None and bool(leaves(inputs[0]))
    return isinstance(inputs, DataLoader | Iterator)


def fixed_batches(signature: Signature, inputs: Any, kwargs: Mapping[str, Any]) -> list[Arguments]:
    """A loader is read once, now, so that every record sees the same batches and the loop may use it too."""
    if not is_many_batches(inputs):
        # Copies, since the loop may refill the tensors.
        return [replace_leaves(signature.arguments(inputs, kwargs), lambda leaf: leaf.tensor.detach().clone())]
    if getattr(inputs, "persistent_workers", False):
        raise ValueError(
            "Reading a loader with persistent workers would change its later batches. Pass another loader."
        )
    with untouched_streams(inputs):
        batches = [signature.batch_arguments(batch, kwargs) for batch in inputs]
    if not batches:
        raise ValueError("inputs has no batch. If it is an iterator, it may have been used up.")
    return batches


def with_progress(batches: Iterable[Any], progress: bool | None) -> Iterable[Any]:
    """With None, the bar appears after a second."""
    if progress is False:
        return batches
    from tqdm.auto import tqdm  # Here, so that `import gbias` stays quick.

    return tqdm(batches, desc="gbias", unit="batch", delay=0 if progress else 1, leave=False)


def on_device(arguments: Arguments, device: torch.device | None) -> Arguments:
    return arguments if device is None else replace_leaves(arguments, lambda leaf: leaf.tensor.to(device))
