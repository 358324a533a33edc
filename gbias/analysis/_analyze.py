import warnings
from collections.abc import Mapping
from typing import Any

from torch import nn

from gbias.analysis._analyzer import Analyzer
from gbias.analysis._ranks import gather_once, process_group
from gbias.analysis._results import Analysis, check_any_measured, join
from gbias.common import GbiasWarning, truth_value
from gbias.models import Options, is_many_batches, untouched_streams, with_progress


def analyze(
    model: nn.Module,
    inputs: Any,
    space: Any = None,
    depth: int | None = None,
    output: Any = None,
    layers: Any = None,
    *,
    activations: bool = False,
    watch: Any = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, Any] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
    gather: bool | None = None,
) -> Analysis:
    """The spectrum of the gradient of each sample's output with respect to that sample's input.

    The model runs in evaluation mode and is left exactly as found. `inputs` is a tensor, a tuple of arguments,
    a dict, a batch of graphs or a DataLoader. `space` is read from escnn and e3nn modules, and `depth` is the
    most weighted layers on a path from input to output. `output` is an index, a key, a function of the model's
    output or "all"; the default is the winning logit less the runner-up. `layers` takes names, patterns or
    "all", and `.layers` then has the gradient at each one's output, from the same backward pass.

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
    )
    analyzer = Analyzer(model, options)
    signature = analyzer.signature
    progress = None if progress is None else truth_value(progress, "progress")

    def own_shard() -> list[Analysis]:
        if not is_many_batches(inputs):
            return [analyzer(signature.arguments(inputs, options.kwargs))]
        with untouched_streams(inputs):
            batches = with_progress(inputs, progress)
            return analyzer.over(signature.batch_arguments(each, options.kwargs) for each in batches)

    ranks = process_group(model, gather, unless_wrapped=False)
    parts = own_shard() if ranks is None else gather_once(ranks, analyzer.model, own_shard)
    if not parts:
        raise ValueError("inputs has no batch. If it is an iterator, it may have been used up.")
    analysis = join(parts)
    check_any_measured(analysis)
    for concern in analysis._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return analysis
