"""From what a user passes as `inputs` to the arguments of one call of the model, or of many."""

import inspect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from gbias.common import GbiasWarning, torch_internals
from gbias.models._isolation import Result, keeping_streams
from gbias.models._samples import MAX_ENTRIES
from gbias.models._submodules import uncompiled
from gbias.models._trees import copied, entries, is_keyed, leaves

MAX_BATCHES = 10_000
_TAKE_SOME = "Pass a few batches, as in itertools.islice(inputs, 10)."


class Arguments(NamedTuple):
    args: tuple[object, ...]
    kwargs: dict[str, object]


@dataclass(frozen=True)
class Batch:
    """`labels` is what follows the inputs in a loader's tuple. A loaded batch goes to the model's device."""

    inputs: object
    labels: tuple[object, ...] = ()
    is_loaded: bool = False


@dataclass(frozen=True)
class Signature:
    """The parameters of a model's forward: those that can be given by position, all, and the required ones."""

    positional: list[str]
    names: list[str]
    required: list[str]
    takes_more: bool = False
    takes_any_name: bool = False
    flags: tuple[str, ...] = ()  # those whose default is a truth value or a text, and so take no tensor

    def arguments(self, inputs: Any, kwargs: Mapping[str, object]) -> Arguments:
        """A tuple is several arguments, and so is a dict whose keys name them. All else is one."""
        if isinstance(inputs, Arguments):
            return inputs
        required = [name for name in self.required if name not in kwargs]
        if isinstance(inputs, tuple) and not hasattr(inputs, "_fields"):
            if len(inputs) > len(self.positional) and not self.takes_more:
                raise TypeError(
                    f"inputs holds {len(inputs)} arguments, and the model takes {len(self.positional)}. "
                    "Leave out the labels. If the model takes the tuple whole, pass (inputs,)."
                )
            return Arguments(inputs, dict(kwargs))
        if is_keyed(inputs):
            held = entries(inputs) or {}
            named = {key: held[key] for key in held if key in self.names or self.takes_any_name}
            has_required = all(name in held for name in required)
            is_all_named = isinstance(inputs, Mapping) and all(key in self.names for key in held)
            names_several = len(held.keys() & self.names) > 1
            if has_required and (names_several or is_all_named or not (self.positional or self.takes_more)):
                return Arguments((), {**named, **kwargs})
        elif isinstance(inputs, list) and inputs and all(isinstance(part, Tensor) for part in inputs):
            if len(required) > 1 or len({part.shape for part in inputs}) > 1:
                return self.arguments(tuple(inputs), kwargs)
            if inputs[0].ndim > 1:
                raise TypeError(
                    "A list of tensors may be samples, batches, or a batch and its labels. Pass "
                    "torch.stack(inputs) for samples, iter(inputs) for batches, or inputs[0] without labels."
                )
            inputs = torch.stack(inputs)
        return Arguments((inputs,), dict(kwargs))

    def takes_apart(self, inputs: object) -> bool:
        """Whether a list, dict or graph is read as anything else than one argument."""
        return (
            not self.arguments(inputs, {}).args
            if is_keyed(inputs)
            else isinstance(inputs, list) and bool(leaves(inputs))
        )

    def batch(self, batch: Any, kwargs: Mapping[str, object], wanted_labels: int = 0) -> Batch:
        """What follows the required arguments in a loader's batch is labels, unless the model could take it."""
        labels: tuple[object, ...] = ()
        if isinstance(batch, tuple | list) and not hasattr(batch, "_fields"):
            taken = max(1, len([name for name in self.required if name not in kwargs]))
            following = [
                name for name in self.positional[taken : taken + 1] if name not in {*kwargs, *self.flags}
            ]
            if following and len(batch[taken:]) > wanted_labels:
                keys = ", ".join(f"{name!r}: b[{at}]" for at, name in enumerate(self.positional[: taken + 1]))
                raise ValueError(
                    f"Item {taken} of each batch may be labels, or the model's argument {following[0]!r}. For "
                    f"labels, pass (b[:{taken}] for b in loader), or give {following[0]!r} in kwargs=. For the "
                    f"argument, pass ({{{keys}}} for b in loader)."
                )
            batch, labels = tuple(batch[:taken]), tuple(batch[taken:])
            batch = batch if len(batch) > 1 else batch[0]
        return Batch(batch, labels, is_loaded=True)


def signature_of(model: Callable[..., object]) -> Signature:
    forward: Any = uncompiled(model).forward if isinstance(model, nn.Module) else model
    if hasattr(forward, "schema"):
        scripted = forward.schema.arguments[1:]
        names = [argument.name for argument in scripted]
        return Signature(names, names, [each.name for each in scripted if not each.has_default_value()])
    try:
        parameters = inspect.signature(forward).parameters.values()
    except ValueError:  # A built-in function has none.
        return Signature([], [], [], takes_more=True)
    kinds = {parameter.kind for parameter in parameters}
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Signature(
        [each.name for each in named if each.kind != each.KEYWORD_ONLY],
        [each.name for each in named],
        [each.name for each in named if each.default is each.empty],
        inspect.Parameter.VAR_POSITIONAL in kinds,
        inspect.Parameter.VAR_KEYWORD in kinds,
        tuple(each.name for each in named if isinstance(each.default, bool | str)),
    )


def is_many_batches(inputs: object) -> bool:
    if isinstance(inputs, Dataset):
        raise TypeError("inputs is a Dataset. Wrap it in a DataLoader, which sets the size of a batch.")
    if isinstance(inputs, list) and inputs:
        return isinstance(inputs[0], Batch) or (entries(inputs[0]) is not None and bool(leaves(inputs[0])))
    return isinstance(inputs, DataLoader | Iterator)


def fixed_batches(signature: Signature, inputs: Any, kwargs: Mapping[str, object]) -> list[Batch]:
    """A loader is read once, now, so that every record sees the same batches and the loop may use it too."""
    if isinstance(inputs, list) and inputs and isinstance(inputs[0], Batch):
        return inputs
    if not is_many_batches(inputs):
        return [Batch(copied(signature.arguments(inputs, kwargs)), is_loaded=True)]  # The loop may refill them.
    is_sized, batches, size = operator.length_hint(inputs, -1) >= 0, list[Batch](), 0

    def keep(batch: Batch) -> None:
        nonlocal size
        batches.append(replace(batch, inputs=signature.arguments(batch.inputs, kwargs), labels=()))
        size += sum(leaf.tensor.numel() for leaf in leaves(batch.inputs))
        if not is_sized and (len(batches) > MAX_BATCHES or size > MAX_ENTRIES):
            raise ValueError(
                f"inputs has no length, and may be endless: it passed the limit of {MAX_BATCHES:,} batches or "
                f"{MAX_ENTRIES:,} entries that a probe keeps. {_TAKE_SOME}"
            )

    check_some(map_batches(keep, signature, inputs, kwargs, progress=False))
    return batches


def map_batches(
    work: Callable[[Batch], Result],
    signature: Signature,
    loader: Any,
    kwargs: Mapping[str, object],
    progress: bool | None,
    wanted_labels: int = 0,
) -> list[Result]:
    """With `progress` None, a bar appears after a second."""
    is_sized = operator.length_hint(loader, -1) >= 0
    if not is_sized and isinstance(loader, itertools.cycle | itertools.repeat):
        raise ValueError(f"inputs is an endless iterator. {_TAKE_SOME}")

    if isinstance(loader, DataLoader) and loader.persistent_workers:
        loader = torch_internals.without_workers(loader)

    def each() -> list[Result]:
        results: list[Result] = []
        for batch in loader if progress is False else _with_bar(loader, progress):
            results.append(
                work(batch if isinstance(batch, Batch) else signature.batch(batch, kwargs, wanted_labels))
            )
            if len(results) == MAX_BATCHES + 1 and not is_sized:
                warnings.warn(
                    f"inputs has no length, and may be endless. {_TAKE_SOME}", GbiasWarning, stacklevel=1
                )
        return results

    return keeping_streams(each, loader)


def _with_bar(batches: Iterable[object], progress: bool | None) -> Iterable[object]:
    from tqdm.auto import tqdm  # Here, since it is slow to import.

    delay, is_off = (0, False) if progress else (1, None)  # None is off unless stderr is a terminal.
    return tqdm(batches, desc="gbias", unit="batch", delay=delay, leave=False, disable=is_off)


def check_some(batches: Sized) -> None:
    if not len(batches):
        raise ValueError("inputs has no batch. If it is an iterator, it may have been used up.")
