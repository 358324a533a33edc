import warnings
from collections.abc import Callable
from typing import Any

from torch import nn

from gbias._checks import GbiasWarning
from gbias.probe._analysis import Analysis
from gbias.probe._analyzer import Analyzer


def analyze(
    model: nn.Module,
    inputs: Any,
    space: Any = None,
    depth: int | None = None,
    output: int | Callable[[Any], Any] | None = None,
    *,
    floor: float | None = None,
) -> Analysis:
    """The spectrum of the gradient of each sample's output with respect to that sample's input.

    The model runs in evaluation mode and is left exactly as found. `space` is read from escnn and e3nn
    modules, and `depth` is the most weighted layers on a path from input to output. `output` is an index or a
    function of the model's output; the default is the winning logit less the runner-up.

    >>> import torch
    >>> from gbias import groups
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    >>> result = analyze(model, torch.ones(3, 8), space=groups.dihedral(4))
    >>> result.depth, result.norm.shape
    (2, torch.Size([3]))
    """
    analysis = Analyzer(model, space, depth, output, floor)((inputs,), {})
    for concern in analysis._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return analysis
