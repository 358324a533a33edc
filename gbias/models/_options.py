"""The arguments that the calls on a model share, checked once."""

from collections.abc import Iterable, Mapping
from typing import Any

from gbias.common import truth_value, whole_number
from gbias.models._output import OutputChoice, check_output, split_output
from gbias.spaces import Space, SpaceLike, as_space
from gbias.spectra import read_floor

Names = str | Iterable[str] | Mapping[str, object]
"""Names or patterns, or a dict from them to spaces."""


class Options:
    def __init__(
        self,
        *,
        space: SpaceLike | None = None,
        depth: int | None = None,
        output: OutputChoice = None,
        layers: Names | None = None,
        activations: bool = False,
        watch: Names | None = None,
        wrt: str | bool | None = None,
        batch: str | bool | None = None,
        kwargs: Mapping[str, object] | None = None,
        floor: float | None = None,
        check: bool | None = None,
        neurons: bool = False,
        has_orbits: bool = False,
        labels: int = 0,
        is_forward_only: bool = False,
        needs_no_group: bool = False,
    ) -> None:
        self.is_forward_only, self.needs_no_group = is_forward_only, needs_no_group
        self.labels = labels  # how many items of a loader's batch a loss takes
        self.space = _read_space(space)
        self.depth = None if depth is None else whole_number(depth, "depth")
        check_output(output)
        self.stacks_outputs = split_output(output)[0]
        self.output, self.floor = output, read_floor(floor)
        self.layers = {name: _read_space(given) for name, given in by_name(layers, "layers").items()}
        self.watch = by_name(watch, "watch")
        self.activations = truth_value(activations, "activations")
        if self.activations and not self.layers:
            raise ValueError(
                'activations=True measures the outputs of layers=. Name some, or pass layers="all".'
            )
        self.check = None if check is None else truth_value(check, "check")
        self.neurons = truth_value(neurons, "neurons")
        if (self.check and not self.layers) or (self.neurons and not self.watch):
            raise ValueError(
                "check=True is for the outputs of layers=, and neurons=True for watch=. Name some."
            )
        if not (wrt is None or wrt is False or isinstance(wrt, str)):
            raise TypeError(f'wrt must name an input, such as "pos", or be False, received {wrt!r:.60}.')
        # Whether there is anything but orbits to measure.
        self.has_more, self.has_orbits = bool(wrt is not False or self.layers or self.watch), has_orbits
        if not (self.has_more or has_orbits or is_forward_only):
            raise ValueError("With wrt=False there is nothing to measure. Pass layers= or watch=.")
        if not (batch is None or batch is False or isinstance(batch, str)):
            raise TypeError(
                f"batch must be the name of the input that gives each node's graph, received {batch!r:.60}. "
                'To pass a tensor to the model, use kwargs={"batch": ...}.'
            )
        if not (kwargs is None or isinstance(kwargs, Mapping)):
            raise TypeError(f"kwargs must be a dict of the model's keyword arguments, received {kwargs!r:.60}.")
        self.wrt, self.batch, self.kwargs = wrt, batch, dict(kwargs or {})


def _read_space(value: SpaceLike | None) -> Space | None:
    return None if value is None else as_space(value)


def by_name(value: Any, argument: str) -> dict[str, Any]:
    names = () if value is None else [value] if isinstance(value, str) else value
    names = list(names) if hasattr(names, "__iter__") else [names]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"{argument} must be a name, a list of names, or a dict from names to spaces, "
            f"received {type(value).__name__}."
        )
    return dict(value) if isinstance(value, Mapping) else dict.fromkeys(names)
