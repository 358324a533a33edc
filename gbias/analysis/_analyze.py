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

    A copy of the model runs in evaluation mode, so the model itself is only read. A model that is random in
    evaluation mode, or that mixes the samples of a batch, is refused.

    Args:
        model: A module, a method of one, or a function that calls modules. `layers` and `watch` use the names
            inside the one module that a function refers to. SevenNet's and MACE's ASE calculators work too,
            with frames as the inputs.
        inputs: What the model is called on. A tensor (batch, ...), array or `GeometricTensor` gives
            `model(inputs)`, and a tuple gives `model(*inputs)`. A dict or torch_geometric `Data` is passed by
            keyword if its keys name the parameters of `forward`, and otherwise whole. A `DataLoader`, an
            iterator, or a list of tuples, dicts or `Data` gives one call for each batch, on the model's device.
            Of a loader's tuples the model gets as many items as `forward` requires, and the rest are labels.
            Batches may differ in channels or nodes, but not in the size of their images.
        space: How the group acts on the input, as `as_space` reads it. The default is the type of the first
            escnn or e3nn module that the input reaches.
        depth: The number of layers L, which sets the exponent p = 2/L. The default is the most weighted layers
            on a path from input to output, where a norm layer adds none and attention adds two. Pass it for a
            scripted model, for weights in a layer of unknown kind or used without calling their layer, for
            layers inside a reentrant checkpoint, and where no input is differentiated.
        output: What is differentiated. An index picks that number of each sample, and a key that entry of a
            dict or named tuple. A function maps the model's output to one number a sample. "all" takes the
            whole Jacobian, at one backward pass an output, and `("all", key_or_function)` that of a part. The
            default is the only output, or the largest logit minus the second largest. From a dict or tuple it
            is read from "energy", "total_energy", "inferred_total_energy" or "logits", or else from the only
            entry with a row for each sample. One number a node is summed over each graph.
        layers: Modules at whose outputs the gradient is measured too, in the same backward pass. Give names
            from `named_modules()`, shell patterns in which `*` also matches dots, "all", or a dict from those
            to a space or None. A layer with no given space uses its own escnn or e3nn type, or else `space`,
            and is then marked "assumed". A layer that cannot be measured is refused if named in full, and left
            out with a note if matched by a pattern.
        activations: Whether to measure those layers' outputs as well.
        watch: Tensors to measure, each as one sample. Give names of parameters or buffers, which are read in
            `space`, a dict from names to spaces, or `{label: (function, space)}` for a function of the model or
            a tensor. A module's name stands for its weight. The group acts on an embedding's rows, of which up
            to eight extra ones at the end are left out. Under translations a kernel is read as a filter on its
            input's grid. In any other tensor the group acts on the last axes, or on the rows of a matrix if
            only they fit.
        wrt: The input to differentiate by, as a parameter of `forward` or a key. The default is a graph's
            positions (`pos`, `positions`, `coords` or `coordinates`), or else the first tensor of real numbers.
            With False, or with integer inputs, no input is differentiated, and the result's own figures are
            those of the first layer or watched tensor.
        batch: The name of the input that gives each node's graph, by default "batch". A sample is then a graph.
            False if there are no graphs.
        kwargs: Further keyword arguments of the model.
        floor: The round-off floor, as for `spectrum`. The default follows the lowest precision that the pass
            used, including autocast inside `forward` and products in TF32.
        progress: Whether to show a bar over a loader. By default one appears in a terminal after a second.
        gather: Under torch.distributed, whether every rank gets the samples of all ranks. By default it does if
            `model` is the DistributedDataParallel wrapper. Call `analyze` on every rank.
        check: Whether to test each layer's space on up to four transformed copies of the first four samples,
            and mark the layer "equivariant", "not equivariant" or "unchecked". By default only assumed spaces
            are tested.
        neurons: Whether to add an entry such as "embed.weight/neurons" for each watched tensor, with each
            channel as a sample of its own.
        control: An untrained model that is built like this one. Or True or a seed, for a copy of the model with
            the entries of each parameter shuffled and each batch norm made to treat its channels alike. True is
            seed 0. Shuffled weights keep their trained scale, so compare their ranks and not their norms. The
            result then has `.control` and `.data`, and shows both beside chance. It about doubles the time.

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
