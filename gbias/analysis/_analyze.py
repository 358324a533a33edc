"""`gbias.analyze`."""

import warnings
from collections.abc import Mapping
from functools import partial

from gbias.analysis._measure import analyse
from gbias.analysis._results import Analysis, beside_control, check_any_measured, join
from gbias.atoms import as_module
from gbias.common import GbiasWarning
from gbias.models import (
    Control,
    Model,
    Names,
    Options,
    OutputChoice,
    Replica,
    Runner,
    check_some,
    gather_once,
    is_many_batches,
    process_group,
)
from gbias.spaces import SpaceLike


def analyze(
    model: Model,
    inputs: object,
    space: SpaceLike | None = None,
    depth: int | None = None,
    output: OutputChoice = None,
    layers: Names | None = None,
    *,
    activations: bool = False,
    watch: Names | None = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
    gather: bool | None = None,
    check: bool | None = None,
    neurons: bool = False,
    control: Control = None,
) -> Analysis:
    """The spectrum of the gradient of each sample's output with respect to that sample's input.

    A copy of the model runs in evaluation mode, so the model itself is only read.

    Args:
        model: A module, a method of one, or a function that calls some.
        inputs: A tensor (batch, ...), a tuple of arguments, a dict, a batch of graphs, or a DataLoader of
            those.
        space: How the group acts on the input. By default it is read from escnn and e3nn modules.
        depth: L, so that p = 2/L. The default is the most weighted layers on a path from input to output.
        output: What is differentiated, as an index, a key, a function of the model's output, or "all". The
            default is the only output, or the winning logit less the runner-up.
        layers: Modules at whose outputs the gradient is measured too, in the same backward pass. They are
            names, patterns, "all", or a dict from those to spaces.
        activations: Whether to measure those layers' outputs as well.
        watch: Parameters or buffers to measure, by name, or a dict from names to spaces.
        wrt: The input to differentiate by, as a parameter of `forward` or a key, or False for none. The default
            is a graph's positions, or else the first tensor of real numbers.
        batch: The input that gives each node's graph, by default "batch". False if there are no graphs.
        kwargs: Further keyword arguments of the model.
        floor: As for `spectrum`. The default follows the lowest precision that the pass used.
        progress: Whether to show a bar over a loader. By default one appears after a second.
        gather: Whether to join the samples of all ranks. By default that is done if given the DDP wrapper.
        check: Whether to try each layer's space on transformed inputs. By default that is done where the space
            is assumed.
        neurons: Whether to measure each channel of a watched tensor as a sample of its own too.
        control: An untrained model, or True or a seed for the model with its weights shuffled. The result then
            has `.control` and `.data`, and shows both beside chance.

    Returns:
        Figures with one value a sample, which print as a table. `.layers`, `.activations` and `.watched` hold
        further results by name.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        >>> result = gbias.analyze(model, torch.ones(3, 8), space="D4", layers="0")
        >>> result.depth, result.effective_rank.shape, list(result.layers)
        (2, torch.Size([3]), ['0'])
    """

    model, inputs, layers = as_module(model, inputs, layers)
    options = Options(
        space=space,
        depth=depth,
        output=output,
        layers=layers,
        activations=activations,
        watch=watch,
        wrt=wrt,
        batch=batch,
        kwargs=kwargs,
        floor=floor,
        check=check,
        neurons=neurons,
    )
    runner, is_many = Runner(model, options, control), is_many_batches(inputs)

    def work(replica: Replica) -> Analysis:
        """Of many batches the gradients are not kept, so that nothing but the results grows with the data."""
        result = analyse(replica, with_data=runner.control is not None and replica.runner is runner)
        return result._light(Analysis, result.spectrum.floor.device) if is_many else result

    own_shard = partial(runner.map, work, inputs, progress, beside=beside_control)
    ranks = process_group(model, gather, unless_wrapped=False)
    if ranks is None:
        parts = own_shard()
    else:
        parts = gather_once(
            ranks, "analyze", runner.root, lambda: [p._light(Analysis, "cpu") for p in own_shard()]
        )
    check_some(parts)
    analysis = join(parts)
    check_any_measured(analysis)
    for concern in analysis._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return analysis
