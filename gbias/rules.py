"""How `gbias.shrink` narrows one kind of layer. A rule knows its own layer, and nothing of the model."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

__all__ = ["Block", "Field", "LinearRule", "RadialRule", "Rule", "Tie", "mask", "patches"]

Kept = Collection[Hashable]
"""The labels of the fields that stay."""


@dataclass(frozen=True)
class Field:
    """Neighbouring channels that stay or go together, such as one copy of an irrep.

    Args:
        label: Any name. A layer's fields that have the same label stay or go together.
        kind: What the field is, such as "1o" or "regular". Widths are counted by kind.
        size: Its number of channels.
        follows: The labels of the one or two fields from which this one is made, as a tensor product's paths
            are. It goes when one of them goes, and also when no layer reads it any more.
        is_needed: Whether at least one field of its kind must stay here.

    Examples:
        >>> from gbias.rules import Field
        >>> vectors = [Field(copy, "1o", 3) for copy in range(8)]
    """

    label: Hashable
    kind: str = ""
    size: int = 1
    follows: tuple[Hashable, ...] = ()
    is_needed: bool = False


@dataclass(frozen=True)
class Block:
    """Output fields that are fitted together: each is `features @ (scale * parameters[index])`.

    Args:
        inputs: For each feature, the labels of the input fields that it needs. A bias needs none.
        outputs: The labels of the output fields, which are all of one kind.
        channels: Their channels, as (outputs, size).
        index: The weights' places among the module's flattened parameters, as (features, outputs).
        scale: The constant by which the module multiplies each feature's weights, as (features, 1).

    Examples:
        >>> import torch
        >>> from gbias.rules import Block
        >>> block = Block([("x",), ("y",)], ["z"], torch.tensor([[0]]), torch.tensor([[0], [1]]))
    """

    inputs: Sequence[tuple[Hashable, ...]]
    outputs: Sequence[Hashable]
    channels: Tensor
    index: Tensor
    scale: Tensor | float = 1.0

    def select(self, kept: Kept) -> tuple[list[int], list[int]]:
        """The indices of the features and of the outputs that stay, given the labels that are `kept`."""
        features = [place for place, labels in enumerate(self.inputs) if all(each in kept for each in labels)]
        return features, [place for place, label in enumerate(self.outputs) if label in kept]


@dataclass(frozen=True)
class Tie:
    """Widths that a constructor takes as one number. They keep the same share, though of different units.

    Args:
        inputs: The names of submodules whose first input is tied.
        outputs: The names of submodules whose output is tied.
        by_kind: Whether each kind of field has a number of its own.
        is_equal: Whether they keep the same number of fields, in place of the same share.

    Examples:
        >>> from gbias.rules import Tie
        >>> square = Tie(inputs=["mix"], outputs=["mix"])
    """

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    by_kind: bool = True
    is_equal: bool = False


class Rule:
    """The rule of a layer that treats each field by itself, such as a norm or a gate.

    A subclass sets `inputs` and `outputs` in its constructor, and writes `narrowed`.

    In its methods, `kept` holds the labels of the fields that stay.

    Args:
        module: The layer.

    Examples:
        >>> import torch
        >>> from gbias.rules import Field, Rule
        >>> class SlopeRule(Rule):
        ...     def __init__(self, module):
        ...         super().__init__(module)
        ...         self.inputs = self.outputs = [[Field(c) for c in range(module.num_parameters)]]
        ...     def narrowed(self, kept):
        ...         small = torch.nn.PReLU(len(kept))
        ...         small.weight.data = self.module.weight.data[sorted(kept)]
        ...         return small
    """

    inputs: Sequence[Sequence[Field]]
    """The fields of each tensor that the layer takes. Further tensors keep their widths."""
    outputs: Sequence[Sequence[Field]]
    """The fields of each tensor that it returns."""
    input_axis: int = 1
    """The axis of the inputs' channels."""
    output_axis: int = 1
    """The axis of the outputs' channels."""
    output_masks: Sequence[str] = ()
    """The names of buffers that have an entry for each channel of the output."""
    extra_work: int = 0
    """How many further values the layer computes for each value of its output."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def narrowed(self, kept: Kept) -> nn.Module:
        """A new layer with only the fields that are kept, in their order, and with their parameters."""
        raise NotImplementedError


class LinearRule(Rule):
    """The rule of a layer whose output is linear in its parameters, and which can therefore be refitted.

    A subclass also sets `blocks`, and writes `features` and `built` in place of `narrowed`.

    In its methods, `inputs` are the tensors that the layer took, and `sites` are indices into the output's axes
    other than the channels, flattened.

    Args:
        module: The layer.

    Examples:
        >>> from gbias.rules import LinearRule
        >>> class MyRule(LinearRule):
        ...     def built(self, kept): ...
        ...     def features(self, inputs, sites): ...
    """

    blocks: Sequence[Block]
    """The groups of outputs that are fitted together.

    None of them is empty. The narrowed layer's blocks have the same order, and so have their features.
    """
    is_output_linear: bool = True
    """False if the layer applies an activation after its map."""

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        """For each block, its features as (sites, size, features)."""
        raise NotImplementedError

    def built(self, kept: Kept) -> nn.Module:
        """A new layer with only the fields that are kept, on the same device, with any weights."""
        raise NotImplementedError

    def gradients(self, inputs: Sequence[Tensor], sites: Tensor, gradient: Tensor) -> list[Tensor]:
        """For each block (sites, size, outputs), from the output's `gradient` as (sites, channels)."""
        return [gradient[:, block.channels.T] for block in self.blocks]

    def weights(self) -> list[Tensor]:
        """For each block (features, outputs), in float64 on the CPU."""
        flat = nn.utils.parameters_to_vector(self.module.parameters()).detach().cpu().double()
        return [flat[block.index] * block.scale for block in self.blocks]

    def set_weights(self, weights: Sequence[Tensor]) -> None:
        """Sets the parameters from a list such as `weights` returns."""
        parameters = list(self.module.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        flat = torch.zeros(sum(sizes), dtype=torch.float64)
        for block, weight in zip(self.blocks, weights, strict=True):
            flat[block.index] = weight / block.scale
        for parameter, part in zip(parameters, flat.split(sizes), strict=True):
            parameter.data.copy_(part.view(parameter.shape))

    def narrowed(self, kept: Kept) -> nn.Module:
        small = type(self)(self.built(kept))
        chosen = zip(self.weights(), (block.select(kept) for block in self.blocks), strict=True)
        small.set_weights([weight[rows][:, columns] for weight, (rows, columns) in chosen if rows and columns])
        return small.module


class RadialRule(LinearRule):
    """The rule of a linear map that takes its weights from another layer, as its last input.

    Each block has the copies of one kind in the first input, both as features and as outputs, and `gradients`
    are those in that input. What is fitted is how the copies that stay make up all copies. A subclass writes
    `folded`.

    Args:
        module: The layer.

    Examples:
        >>> from gbias.rules import RadialRule
        >>> class MyRule(RadialRule):
        ...     def folded(self, weights, mixings, kept): ...
    """

    def weights(self) -> list[Tensor]:
        return [torch.eye(len(block.inputs), dtype=torch.float64) for block in self.blocks]

    def narrowed(self, kept: Kept) -> nn.Module:
        return self.built(kept)

    def folded(self, weights: Tensor, mixings: Sequence[Tensor], kept: Kept) -> Tensor:
        """The narrowed layer's rows of weights, from this one's `weights`.

        Each of `mixings` is (copies that stay, copies).
        """
        raise NotImplementedError


def mask(fields: Sequence[Field], kept: Kept) -> Tensor:
    """Which channels stay.

    Args:
        fields: The fields of a tensor.
        kept: The labels of the fields that stay.

    Returns:
        A boolean for each channel.

    Examples:
        >>> from gbias.rules import Field, mask
        >>> mask([Field("a"), Field("b", size=2)], {"b"}).tolist()
        [False, True, True]
    """
    return torch.tensor([field.label in kept for field in fields for _ in range(field.size)], dtype=torch.bool)


def patches(
    padded: Tensor, sites: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """What a convolution reads at some sites of its output.

    Args:
        padded: Its input (batch, channels, ...), after padding.
        sites: Places in the output's (batch, ...), flattened.
        kernel: The size along each axis.
        stride: The stride along each axis.
        dilation: The dilation along each axis.

    Returns:
        The values (sites, channels, points of the kernel).

    Examples:
        >>> import torch
        >>> from gbias.rules import patches
        >>> patches(torch.arange(5).view(1, 1, 5), torch.tensor([1]), [3], [2], [1]).tolist()
        [[[2, 3, 4]]]
    """
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
        padded = padded.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
    windows = padded.movedim(1, 1 + len(kernel))
    chosen = windows[torch.unravel_index(sites, windows.shape[: 1 + len(kernel)])]
    return chosen.reshape(len(sites), -1, math.prod(kernel))
