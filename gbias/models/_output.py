"""Which numbers of a model's output are differentiated."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.models._samples import Samples
from gbias.models._trees import Leaf, entries, leaves
from gbias.plugin import first_answer
from gbias.spaces import is_trivial, read_mover

Picker = str | Callable[[Any], object]
OutputChoice = SupportsIndex | Picker | tuple[str, Picker] | None

_USUAL_KEYS = ("energy", "total_energy", "inferred_total_energy", "logits")
_CHOICES = 'output must be "all", a key, an index, or a function from the output to one number a sample'


def check_output(output: OutputChoice) -> None:
    is_index = hasattr(output, "__index__") and not isinstance(output, bool) and not getattr(output, "ndim", 0)
    if not (
        output is None
        or is_index
        or _is_picker(split_output(output)[1])
        or split_output(output) == (True, None)
    ):
        raise TypeError(f"{_CHOICES}, received {output!r:.60}.")


def select_output(
    result: object, output: OutputChoice, samples: Samples, unchanged: object = None, typed: Sequence[Leaf] = ()
) -> tuple[Float[Tensor, "batch outputs"], str]:
    """The numbers of each sample, and a description of them. There are several only for "all".

    `unchanged` is the result of the model before a cut. A margin is then that of the two logits that led there.
    `typed` are the result's tensors with the types that modules declare for them.
    """
    takes_all, choice = split_output(output)
    picked, origin = _pick(result, choice, samples)
    source = "The output= function" if callable(choice) else "The model"
    values, is_summed = _by_sample(picked, samples, source, result)
    count = values.shape[1]
    if is_summed and count > 1 and (takes_all or not hasattr(choice, "__index__") or _cancels(picked, values)):
        entry = f"out[{choice!r}]" if isinstance(choice, str) else "out"
        raise ValueError(
            f"The output has {count} numbers for each node, and a sum over each graph may cancel them, as it "
            f"does forces. Pass output= a function that makes one a node, such as lambda out: {entry}.square()"
            ".sum(1), which is then summed over each graph."
        )
    if takes_all:
        description = f"all {count} outputs, stacked as rows"
    elif callable(choice):
        if count != 1:
            raise ValueError(
                f"The output= function must return one number a sample: expected shape ({samples.count},), "
                f'received {count} numbers a sample. output=("all", function) takes them all.'
            )
        description, origin = origin, ""
    elif choice is not None and not isinstance(choice, str):
        index = operator.index(choice)
        if not -count <= index < count:
            raise ValueError(f"output={index} is out of range: the model has {count} outputs a sample.")
        values, description = values[:, index, None], f"output {index % count} of {count}"
    elif count == 1:
        description, origin = origin or "the only output", ""
    elif (shape := leaves(picked)[0].tensor.shape)[1:] and count not in shape[1:]:
        raise ValueError(
            f"The output has the shape {tuple(shape)}, which is no list of logits. Pass output= "
            "a function that gives one number a sample, such as lambda y: y.flatten(1).square().sum(1), or "
            '"all".'
        )
    else:
        _check_scalars(picked, typed or leaves(result))
        ranked = (
            values
            if unchanged is None
            else _by_sample(_pick(unchanged, choice, samples)[0], samples, source, unchanged)[0]
        )
        winner, runner_up = values.gather(1, ranked.topk(2, dim=1).indices).split(1, dim=1)
        values, description = winner - runner_up, f"winning logit less the runner-up, of {count} outputs"
    if origin:
        description += f", from {origin}"
    return values, f"{description}, summed over each graph's nodes" if is_summed else description


def any_scores(result: object, samples: Samples) -> tuple[Float[Tensor, "batch 1"], str]:
    """Some number of each sample that depends on every output."""
    real = [leaf.tensor for leaf in leaves(result) if leaf.tensor.is_floating_point()]
    total = torch.stack([tensor.sum() for tensor in real]).sum()
    for tensor in real:
        if (owners := samples.owners_of(tensor)) is not None:
            rows = tensor.reshape(len(tensor), -1)
            # Unequal weights, since probabilities have a constant sum, and forces cancel without the square.
            weights = torch.arange(1, 1 + rows.shape[1], device=rows.device).sqrt().to(rows)
            scores = rows.new_zeros(samples.count).index_add(0, owners, (rows @ weights + 1).square())
            return (scores + 0 * total)[:, None], ""
    return total.expand(samples.count, 1), ""


def _cancels(by_node: object, sums: Tensor) -> bool:
    return bool(sums.abs().max() < 1e-3 * leaves(by_node)[0].tensor.abs().max())


def _check_scalars(picked: object, typed: Sequence[Leaf]) -> None:
    tensor = leaves(picked)[0].tensor
    for leaf in (leaf for leaf in typed if leaf.tensor is tensor and leaf.feature_type is not None):
        if not is_trivial(read_mover(leaf.feature_type, tuple(tensor.shape))):
            entry = _entry(leaf) if picked is tensor else f"{_entry(leaf)}.tensor"
            raise ValueError(
                f"The output is declared as {leaf.feature_type}, which the group moves, so it is no list of "
                f'logits. Pass output=lambda out: {entry}.flatten(1).square().sum(1), an index, or "all".'
            )


def _entry(leaf: Leaf) -> str:
    return "out" + "".join(f"[{key!r}]" for key in leaf.path)


def _how_to_pick(result: object) -> str:
    real = [
        leaf for leaf in leaves(result) if leaf.path and leaf.tensor.is_floating_point() and leaf.tensor.ndim
    ]
    if keys := [repr(leaf.path[0]) for leaf in real if len(leaf.path) == 1 and isinstance(leaf.path[0], str)]:
        return f"Pass output= one of its keys, {', '.join(keys)}, or a function that gives one number a sample."
    if not real:
        return "Pass output= a function that gives one real number a sample."
    index = ", ".join([":", *["0"] * (real[0].tensor.ndim - 1)])
    return f"Pass output= a function that picks one a sample, such as lambda out: {_entry(real[0])}[{index}]."


def split_output(output: OutputChoice) -> tuple[bool, Any]:
    """Whether all numbers are taken, and what picks them."""
    if isinstance(output, tuple) and len(output) == 2 and output[0] == "all" and _is_picker(output[1]):
        return True, output[1]
    return (True, None) if isinstance(output, str) and output == "all" else (False, output)


def _is_picker(choice: object) -> bool:
    return isinstance(choice, str) or callable(choice)


def _pick(result: object, choice: object, samples: Samples) -> tuple[object, str]:
    if callable(choice):
        return choice(result), f"the function {getattr(choice, '__name__', type(choice).__name__)}"
    held = result._asdict() if hasattr(result, "_asdict") else entries(result)
    if isinstance(choice, str):
        if choice not in (held or {}):
            has = f"has the keys {', '.join(map(repr, held))}" if held else "is not a dict"
            raise TypeError(f"{_CHOICES}. Received {choice!r}, and the model's output {has}.")
        keys = [choice]
    elif held is None:
        return result, ""
    else:
        keys = [key for key in _USUAL_KEYS if held.get(key) is not None][:1] or [
            key
            for key, part in held.items()
            for leaf in leaves(part)
            if leaf.tensor.is_floating_point() and leaf.tensor.shape[:1] == (samples.count,)
        ]
    return (held[keys[0]], f"entry {keys[0]!r} of the output") if held and len(keys) == 1 else (result, "")


def _by_sample(
    result: object, samples: Samples, source: str, whole: object
) -> tuple[Float[Tensor, "batch outputs"], bool]:
    """And whether they are sums over nodes. `whole` is what the result was picked from."""
    values, _ = first_answer("unwrap", result) or (result, None)
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise TypeError(
            f"{source} returned {getattr(values, 'dtype', type(values).__name__)}, not a tensor of real "
            f"numbers. {_how_to_pick(whole)}"
        )
    batch, nodes = samples.count, samples.nodes
    if values.shape[:1] == (batch,):
        return values.reshape(batch, -1), False
    if nodes is not None and values.shape[:1] == nodes.shape:
        by_node = values.reshape(len(nodes), -1)
        return by_node.new_zeros(batch, by_node.shape[1]).index_add(0, nodes, by_node), True
    # squeeze() takes the batch axis from a single sample.
    if batch == 1 and values.ndim <= 1:
        return values.reshape(1, -1), False
    raise ValueError(
        f"{source} must return one row for each sample: expected shape ({batch}, ...), received "
        f"{tuple(values.shape)}. Axis 0 of the inputs must be a batch of independent samples. For graphs, "
        "batch= names the input that gives each node's graph."
    )
