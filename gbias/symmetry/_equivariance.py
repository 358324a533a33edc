"""`gbias.invariance_error`, and `gbias.equivariance`, which adds what it takes to read that figure."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import overload

from gbias.common import GbiasWarning, truth_value
from gbias.models import (
    Control,
    Model,
    Names,
    Options,
    Runner,
    by_name,
)
from gbias.symmetry._check import run_checks
from gbias.symmetry._meter import Rule
from gbias.symmetry._motion import Inputs
from gbias.symmetry._result import Equivariance


@overload
def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = ...,
    layers: None = ...,
    elements: int = ...,
    moves: Inputs = ...,
    batch: str | bool | None = ...,
    kwargs: Mapping[str, object] | None = ...,
) -> float: ...


@overload
def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = ...,
    layers: Names,
    elements: int = ...,
    moves: Inputs = ...,
    batch: str | bool | None = ...,
    kwargs: Mapping[str, object] | None = ...,
) -> dict[str, float]: ...


def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = None,
    layers: Names | None = None,
    elements: int = 64,
    moves: Inputs = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> float | dict[str, float]:
    """How far the outputs move when x is transformed, in units of the distance between two samples' outputs.

    Args:
        model: As for `analyze`.
        x: What `analyze` takes as its inputs: two samples or more, or one molecule.
        transform: A function from a batch to a batch, or a space, of whose group the worst element counts. An
            output that declares a space is then expected to move with it.
        output_transform: Overrides that expectation, with a function, a space or "invariant". A dict of
            those measures the parts of the output that it names, each by its own rule.
        layers: Modules to measure too, as for `analyze`.
        elements: The most elements of the group to try.
        moves: As for `orbit_spectrum`.
        batch: As for `analyze`.
        kwargs: As for `analyze`.

    Returns:
        0 if it is invariant, and 1 if the outputs move as far as another input would move them. With `layers`,
        a dict by module name, with the model's own output under "".

    Examples:
        >>> import torch, gbias
        >>> x = torch.randn(8, 5)
        >>> gbias.invariance_error(lambda x: x.amax(1), x, lambda x: x.flip(1))
        0.0
    """
    options = _options(layers, batch, kwargs)
    check = run_checks(
        Runner(model, options), x, transform, output_transform, layers, elements, moves, fits=False
    )[0]
    for note in check.warnings():
        warnings.warn(note, GbiasWarning, stacklevel=2)
    errors = {name: max(track.error for track in tracks.values()) for name, tracks in check.counted.items()}
    return errors[""] if layers is None else errors


def equivariance(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = None,
    layers: Names | None = None,
    elements: int = 64,
    control: Control = True,
    fit: bool = False,
    moves: Inputs = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> Equivariance:
    """`invariance_error` with each element's error, an interval over the samples, and a control beside it.

    The arguments not listed below are those of `invariance_error`.

    Args:
        control: True or a seed, for the model with its weights shuffled. Or an untrained model, or False.
        fit: Whether to fit an action on each output's channels, on half of the samples, and try it on the rest.

    Returns:
        The figures of the model's output, with those of the `layers` inside. It prints as a table.

    Examples:
        >>> import torch, gbias
        >>> from gbias import spaces
        >>> x = torch.randn(8, 1, 4, 4)
        >>> list(gbias.equivariance(lambda x: x[:, :, 0], x, spaces.image("D1")).elements)
        ['identity', 'mirror left-right']
    """
    options, remarks = _options(layers, batch, kwargs), list[str]()
    runner = Runner(model, options)
    try:
        runner = Runner(model, options, control)
    except ValueError as error:
        if control is not True:
            raise
        remarks.append(f"There is no control. {error}")
    check, other = run_checks(
        runner, x, transform, output_transform, layers, elements, moves, truth_value(fit, "fit")
    )
    for note in (notes := check.warnings()):
        warnings.warn(note, GbiasWarning, stacklevel=2)
    if other is not None:
        kind = other.runner.describe_control()
        remarks.append(
            f"There is no control. {other.failure}" if other.failure else f"The control is one draw, of {kind}."
        )
    controls = {} if other is None or other.failure else other.results({})
    results = check.results(controls)
    broken = [
        name for name in dict.fromkeys(place.layer for place in check.meter.tracks) if check.is_broken(name)
    ]
    if broken and broken[0] and check.meter.untyped.issuperset(check.counted[broken[0]]):
        remarks.append(f"The layer {broken[0]!r} declares no space, and so is held to invariance.")
    notes += [remark for remark in [*check.remarks(), *remarks] if remark not in notes]
    return replace(results.pop(""), layers=results, breaks_at=next(iter(broken), None), notes=tuple(notes))


def _options(layers: Names | None, batch: str | bool | None, kwargs: Mapping[str, object] | None) -> Options:
    return Options(
        layers=list(by_name(layers, "layers")), wrt=False, batch=batch, kwargs=kwargs, is_forward_only=True
    )
