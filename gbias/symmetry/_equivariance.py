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

    For the model f and the transform T, its square is the mean of ‖f(T xᵢ) − f(xᵢ)‖² divided by the mean over i
    ≠ j of ‖f(xᵢ) − f(xⱼ)‖². Of several output tensors the worst counts. One with a single row, or of one
    molecule, is measured relative to its own length.

    Args:
        model: As for `analyze`.
        x: What `analyze` takes as its inputs: two samples or more, or one molecule.
        transform: A function from a batch to a batch, or a space or group, of which the worst element counts.
            Under a space, an output that declares its own space is expected to move with it. A function gets a
            copy of x, and a random one draws the same in each call. An escnn `FieldType` on a grid stands for
            its exact rotations and mirrors, without translations. The name "D4" means signals on that group, so
            for images pass `spaces.image("D4")`.
        output_transform: How the output is expected to move, in place of that default. It is a space if
            `transform` is a space, a function of the output if `transform` is a function, or "invariant". A
            dict of those, by key or index, measures only the parts of the output that it names.
        layers: Modules to measure too, as names, patterns, "all", or a dict from those to what
            `output_transform` takes. A layer that neither declares a space nor is given one is tested for
            invariance. A module that is called twice gets its worse error. The entries of a dict that a layer
            only passes on are not its output.
        elements: The most elements of the group to try. Of a larger group, the generators and a fixed random
            choice are tried.
        moves: As for `orbit_spectrum`.
        batch: As for `analyze`.
        kwargs: As for `analyze`.

    Returns:
        The error. Round-off is about 1e-6 in float32 and 1e-15 in float64, and 1 means that the outputs move as
        far as another sample would move them. It is inf, with a warning, if all samples have the same output.
        With `layers` it is a dict by module name, with the model's own output under "". A layer that is the
        same for all samples is measured relative to its own length.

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

    Args:
        model: As for `invariance_error`.
        x: As for `invariance_error`.
        transform: As for `invariance_error`.
        output_transform: As for `invariance_error`.
        layers: As for `invariance_error`.
        elements: As for `invariance_error`.
        control: True or a seed, for a copy of the model with its weights shuffled. Or an untrained model, or
            False for no control.
        fit: Whether to test for equivariance up to a change of channels. For each element, a matrix on the
            channels is fitted by least squares on half of the samples, and tried on the other half. The
            channels are the axes that the layer's space leaves alone, or with no space axis 1 of an image and
            otherwise the last. A layer that moves by its declared type is not fitted.
        moves: As for `invariance_error`.
        batch: As for `invariance_error`.
        kwargs: As for `invariance_error`.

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
            f"There is no control. {other.failure}"
            if other.failure
            else f"The control is one random draw, of {kind}."
        )
    controls = {} if other is None or other.failure else other.results({})
    results = check.results(controls)
    notes += [remark for remark in [*check.remarks(), *remarks] if remark not in notes]
    return replace(results.pop(""), layers=results, breaks_at=check.breaks_at(), notes=tuple(notes))


def _options(layers: Names | None, batch: str | bool | None, kwargs: Mapping[str, object] | None) -> Options:
    return Options(
        layers=list(by_name(layers, "layers")), wrt=False, batch=batch, kwargs=kwargs, is_forward_only=True
    )
