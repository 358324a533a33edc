"""`gbias.analyze`."""

import warnings
from collections.abc import Mapping
from functools import partial

from gbias.analysis._controls import Control, analyzer_for
from gbias.analysis._ranks import gather_once, process_group
from gbias.analysis._results import Analysis, check_any_measured, join
from gbias.common import GbiasWarning
from gbias.models import Model, Names, Options, OutputChoice, Replica, check_some, is_many_batches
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

    A twin of the model, a module or a function, runs in evaluation mode. `inputs` is a tensor, a tuple of
    arguments, a dict, a batch of graphs or a DataLoader. `space` is read from escnn and e3nn modules, and
    `depth` is the most weighted layers on a path from input to output. `output` is an index, a key, a function
    of the model's output or "all"; the default is the winning logit less the runner-up. `layers` takes names,
    patterns or "all", and `.layers` then has the gradient at each one's output, from the same backward pass.
    `check` says whether to try each layer's space on transformed inputs; by default that is done where the
    space is assumed.
    `control` is an untrained twin, or True or a seed for the model with its weights shuffled. The result then
    has `.control` and `.data`, and shows both beside chance.

    >>> import torch
    >>> from gbias import groups
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    >>> result = analyze(model, torch.ones(3, 8), space=groups.dihedral(4), layers="0")
    >>> result.depth, result.norm.shape, list(result.layers)
    (2, torch.Size([3]), ['0'])
    """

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
    analyzer, is_many = analyzer_for(model, options, control), is_many_batches(inputs)

    def analyse(replica: Replica) -> Analysis:
        """Of many batches the gradients are not kept, so that nothing but the results grows with the data."""
        result = analyzer.analyse(replica)
        return result._light(Analysis, result.spectrum.floor.device) if is_many else result

    own_shard = partial(analyzer.map, analyse, inputs, progress)
    ranks = process_group(model, gather, unless_wrapped=False)
    if ranks is None:
        parts = own_shard()
    else:
        parts = gather_once(
            ranks, "analyze", analyzer.root, lambda: [p._light(Analysis, "cpu") for p in own_shard()]
        )
    check_some(parts)
    analysis = join(parts)
    check_any_measured(analysis)
    for concern in analysis._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return analysis
