"""`gbias.survey`."""

import warnings
from collections.abc import Mapping

from gbias.analysis._ranks import gather_once, process_group
from gbias.common import GbiasWarning
from gbias.models import Model, Names, OutputChoice, check_some
from gbias.spaces import SpaceLike
from gbias.surveys import Survey, Surveyor, survey_options


def survey(
    model: Model,
    inputs: object,
    space: SpaceLike | None = None,
    *,
    layers: Names = "all",
    output: OutputChoice = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
    gather: bool | None = None,
) -> Survey:
    """How many copies of each irrep some layers need, over all samples and all their pixels or nodes.

    It takes one forward and one backward pass a batch. The arguments not listed below are those of `analyze`.

    Args:
        layers: The modules whose outputs are surveyed, as names, patterns, "all", or a dict from those to
            spaces.
        wrt: An input to differentiate by. By default there is none.
        gather: Under torch.distributed every rank gets the survey of all ranks' data, unless this is False.

    Returns:
        For each layer and irrep, a value for each copy, descending. Its `cut` keeps the largest.

    Examples:
        >>> import torch, gbias
        >>> model = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 1, bias=False), torch.nn.Conv2d(8, 1, 4))
        >>> result = gbias.survey(model, torch.randn(20, 1, 4, 4), layers={"0": "p1"})
        >>> result.cut(error=0).layers["0"].channels
        1
    """
    options = survey_options(space, layers, output, wrt, batch, kwargs, floor)
    surveyor, own = Surveyor(model, options), list[Survey]()

    def sent() -> list[Survey]:
        own.extend(surveyor.survey(inputs, progress))
        return [part._light("cpu") for part in own]

    ranks = process_group(model, gather, unless_wrapped=True)
    parts = (
        surveyor.survey(inputs, progress)
        if ranks is None
        else gather_once(ranks, "survey", surveyor.root, sent)
    )
    check_some(parts)
    result = parts[0].merge(*parts[1:])
    result = result._placed_as(own[0]) if own else result
    for concern in result._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return result
