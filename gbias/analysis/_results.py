"""The result of an analysis."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from gbias.common import name_samples, one_of
from gbias.groups import Group
from gbias.spaces import Space
from gbias.spectra import (
    PerSample,
    Spectrum,
    Summary,
    Table,
    energy_columns,
    exp_or_warn,
    join_spectra,
    spectrum_table,
    summarize,
    summary_table,
    widened,
)

if TYPE_CHECKING:
    from gbias.widths import Survey

SECTIONS = ("layers", "activations", "watched", "orbits")
BESIDE = ("data", "control")
AT_DEPTH = ("effective_rank", "norm", "log_norm", "relative_norm", "real_norm")
FIGURES = (*AT_DEPTH, "effective_rank_p1", "rank", "beyond_band")

_HOW_TO_READ = (
    "Chance is Gaussian noise in the same space. An effective rank below it means that the model uses "
    "fewer directions than noise does. These are measurements: the theorem covers only linear, full-width "
    "G-CNNs."
)
LEGEND = (
    "A layer marked assumed declares no space, so the input's is used. Equivariant means that the output moved "
    "as the space says on a few transformed inputs. If it did not, the layer has another layout, or lacks the "
    "symmetry."
)
_ONE_DRAW = "The control is one random draw, and others may differ widely. gbias.compare takes several."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurement:
    """The spectrum of one tensor a sample. Figures are at p = 2/depth, one value a sample."""

    spectrum: Spectrum
    """The singular values, for figures at any other p."""
    depth: int
    """The number of layers L, whether given or read from the model."""
    subject: str
    """Which tensor was measured, in words."""
    output: str
    """What was differentiated, in words."""
    skipped: dict[int, str]
    """By index, the cause for each sample whose figures are NaN, such as a zero or infinite gradient."""
    layers: dict[str, Any] = field(default_factory=dict)
    """For each of `layers=`, a result of this class for the gradient at its output.

    A module's second call is named "block#2", and one of several tensors "block[0]" or "block[key]".
    """
    activations: dict[str, Any] = field(default_factory=dict)
    """With `activations=True`, a result of this class for each layer's output, by name."""
    watched: dict[str, Any] = field(default_factory=dict)
    """For each tensor of `watch=`, a result of this class, by name."""
    orbits: dict[str, Any] = field(default_factory=dict)
    """In a record, a result of this class for each orbit spectrum of `attach(orbits=...)`, by name."""
    equivariance_error: float | None = None
    """In a probe's `orbits`, the layer's `invariance_error` from the same passes, if the layer has a space."""
    _kind: str = "gradient"  # or "value", "activation", "tensor", "neuron" or "orbit"
    _is_at_input: bool = False
    _data_of: str = ""  # in a result's data, that result's subject
    _marks: str = ""  # how a layer's space was found, and how it fared in the check
    _caveats: Sequence[str] = ()
    _assumptions: Sequence[str] = ()
    _read_from_model: Sequence[str] = ()
    _log_real_norm: PerSample | None = None  # where the spectrum no longer has the tensor
    _data: Measurement | None = None  # These two are of this tensor alone. Each further result has its own.
    _control: Measurement | None = None
    _control_kind: str = ""  # in a control, how it was made

    @property
    def space(self) -> Space:
        """The space that was used, whether given or read from the model."""
        return self.spectrum._action

    @property
    def group(self) -> Group:
        """The group of `space`."""
        return self.spectrum.group

    @property
    def notes(self) -> tuple[str, ...]:
        """Assumptions and caveats that a reader of the figures must know."""
        return (*self.spectrum._action.notes, *self.spectrum._notes, *self._concerns(), *self._assumptions)

    @property
    def control(self: Result) -> Result | None:
        """With `control=`, the same result for the untrained model or the shuffled weights."""
        return self._whole("control")

    @property
    def data(self: Result) -> Result | None:
        """With `control=`, the result for the data itself: the inputs as given, or a layer's activations.

        Stacked outputs and orbits have none.
        """
        return self._whole("data")

    @property
    def p(self) -> float:
        """2 / depth."""
        return 2 / self.depth

    @cached_property
    def norm(self) -> PerSample:
        """The Schatten norm in Fourier space, (Σ_ρ d_ρ Σ_i σ_i^p)^(1/p)."""
        return self.spectrum.norm(self.p)

    @cached_property
    def relative_norm(self) -> PerSample:
        """`norm` divided by the norm at p = 2. It does not depend on the scale."""
        return self.spectrum.relative_norm(self.p)

    @cached_property
    def effective_rank(self) -> PerSample:
        """relative_norm^(1/(1/p − 1/2)), which is r for r equal singular values."""
        return self.spectrum.effective_rank(self.p)

    @cached_property
    def effective_rank_p1(self) -> PerSample:
        """The effective rank at p = 1, (Σ σ)² / Σ σ².

        Use it for deep models, and to compare models of different depths. At a small p = 2/depth, small
        singular values count almost as much as large ones.
        """
        return self.spectrum.effective_rank(1)

    @cached_property
    def real_norm(self) -> PerSample:
        """The norm in real space, (Σ |v|^p)^(1/p)."""
        return exp_or_warn(self._log_real(), "Use a smaller depth.")

    def summary(self, figure: str = "effective_rank") -> Summary:
        """The median and the spread of a figure over the samples, leaving out those that were skipped.

        Args:
            figure: The name of a figure, as for `gbias.compare`.
        """
        return summarize(self._figure(one_of(figure, FIGURES, "figure")))

    def _figure(self, name: str, depth: int | None = None) -> PerSample:
        if name == "real_norm" and depth not in (None, self.depth):
            raise ValueError(f"real_norm is kept only for the depth that was measured, {self.depth}.")
        if name in ("real_norm", "effective_rank_p1"):
            return getattr(self, name)
        if name in AT_DEPTH:
            return getattr(self.spectrum, name)(2 / (depth or self.depth))
        return self.spectrum.rank().double() if name == "rank" else self.spectrum.beyond_band

    def _named(self, layer: str | None) -> Measurement | None:
        """A part by its name, as "activations/name", or by its subject."""
        found = (one for kind, name, one in self._parts() if layer in (name, f"{kind}/{name}", one.subject))
        return self if layer is None else next(found, self if layer == self.subject else None)

    def _beside(self) -> dict[str, Measurement]:
        """The data and the control, where they were measured."""
        return {name: other for name in BESIDE if (other := getattr(self, f"_{name}")) is not None}

    def _whole(self, role: str) -> Any:
        parts: dict[str, Any] = {section: {} for section in SECTIONS}
        for section, name, part in self._parts():
            parts[section] |= {name: part._beside()[role]} if role in part._beside() else {}
        return replace(self._beside()[role], **parts) if role in self._beside() else None

    def _log_real(self) -> PerSample:
        return self.spectrum.log_real_norm(self.p) if self._log_real_norm is None else self._log_real_norm

    def _parts(self) -> Iterator[tuple[str, str, Measurement]]:
        """The section, the name and the result of everything further that was measured."""
        return ((section, name, part) for section in SECTIONS for name, part in getattr(self, section).items())

    def _light(self, kind: Any, device: Any, **own: Any) -> Any:
        """As a `kind` on `device`, without the tensors that were measured."""
        values = {part.name: getattr(self, part.name) for part in fields(Measurement)}
        for section in SECTIONS:
            values[section] = {name: part._light(kind, device, **own) for name, part in values[section].items()}
        values |= {f"_{name}": other._light(kind, device, **own) for name, other in self._beside().items()}
        values["spectrum"] = self.spectrum._stored_on(device, keep_signal=False)
        values["_log_real_norm"] = self._log_real().to(device)
        return kind(**values, **own)

    def _repr_html_(self) -> str:
        return self._table().html()

    def _title(self) -> str:
        return self.subject[0].upper() + self.subject[1:]

    def _table(self) -> Table:
        facts = [("depth", f"{self.depth}, so p = 2/{self.depth}")]
        facts += [("output", self.output)] if self.output else []
        if self._read_from_model:
            facts.append(("source", f"{' and '.join(self._read_from_model)} read from the model"))
        if kind := (self._control or self)._control_kind:
            facts.append(("control", kind if self._control else f"this is one: {kind}"))
        summaries = [
            widened(
                summary_table(
                    section,
                    {name: part.spectrum for name, part in parts.items()},
                    self.p,
                    {name: part._spectra_beside() for name, part in parts.items()},
                ),
                [part._further_cells(section) for part in parts.values()],
            )
            for section in SECTIONS
            if (parts := getattr(self, section))
        ]
        notes = [*self._concerns(), *self._assumptions]
        if any(part._marks for part in self.layers.values()):
            notes.append(LEGEND)
        notes += [_HOW_TO_READ, _ONE_DRAW] if self._control else [_HOW_TO_READ]
        return spectrum_table(
            self.spectrum, self.p, self._title(), facts, notes, summaries, self._spectra_beside()
        )

    def _spectra_beside(self) -> dict[str, Spectrum]:
        return {name: other.spectrum for name, other in self._beside().items()}

    def _further_cells(self, section: str) -> dict[str, str]:
        error = "" if self.equivariance_error is None else f"{self.equivariance_error:.2g}"
        energies = energy_columns(self.spectrum, with_leader=section == "watched")
        return energies | {"space": self._marks, "equivariance error": error}

    def _skips(self) -> list[str]:
        skipped = [f"Some figures are NaN: {describe_skipped(self.skipped)}."] if self.skipped else []
        further = [part for *_, part in self._parts() if part.skipped and part.subject != self.subject]
        if further:
            rest = f". So are some of {len(further) - 1} more" if further[1:] else ""
            skipped.append(
                f"Some figures inside the model are NaN: of the {further[0].subject}, "
                f"{describe_skipped(further[0].skipped)}{rest}."
            )
        return skipped

    def _concerns(self) -> list[str]:
        """The notes that are also warned about."""
        controls = [] if (control := self.control) is None else control._concerns()
        own = [*self._skips(), *self._caveats]
        return own + [f"In the control, {note[0].lower()}{note[1:]}" for note in controls if note not in own]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Measurement):
    """What `gbias.analyze` returns. Figures are at p = 2/depth, one value a sample. It prints as a table."""

    linearization: Tensor | None = None
    """The gradients, with the outputs on axis 1 for `output="all"`. None if there were several batches."""

    def __repr__(self) -> str:
        return self._table().text()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record(Measurement):
    """One entry of a probe's history. It has the figures of an `Analysis`, on the CPU."""

    step: int
    """The number of training passes before it was taken."""
    survey: Survey | None = None
    """The survey at this step, if `attach(survey=...)` asked for one."""
    _model: str = ""  # its class
    _theorem: dict[str, bool] | None = None

    def _title(self) -> str:
        return f"Step {self.step:,}: {self.subject}"

    def _concerns(self) -> list[str]:
        own = super()._concerns()
        return own + [note for note in (self.survey._concerns() if self.survey else ()) if note not in own]

    def _repr_html_(self) -> str:
        return self._table().html() + (self.survey._repr_html_() if self.survey else "")

    def __str__(self) -> str:
        return self._table().text() + (f"\n\n{self.survey}" if self.survey else "")

    def __repr__(self) -> str:
        return f"Record(step={self.step}, median effective rank {self.summary().median:.4g})"


def describe_skipped(skipped: dict[int, str]) -> str:
    return "; ".join(
        f"{cause} in {name_samples([index for index in skipped if skipped[index] == cause])}"
        for cause in dict.fromkeys(skipped.values())
    )


Result = TypeVar("Result", bound=Measurement)


def join(parts: Sequence[Result]) -> Result:
    """Samples keep their order. A watched tensor belongs to the model, so the first part's stands for all."""
    first = parts[0]
    if len(parts) == 1 or first._kind in ("tensor", "neuron"):
        return first
    if len(depths := {part.depth for part in parts}) > 1:
        raise ValueError(
            f"The depth differs between batches, from {min(depths)} to {max(depths)}. Pass depth=."
        )
    starts = itertools.accumulate((len(part.spectrum) for part in parts), initial=0)
    skipped = {
        start + index: cause
        for part, start in zip(parts, starts, strict=False)
        for index, cause in part.skipped.items()
    }
    layers, activations, orbits = (
        join_by_name([getattr(part, section) for part in parts])
        for section in ("layers", "activations", "orbits")
    )
    errors = [part.equivariance_error for part in parts if part.equivariance_error is not None]
    notes = [note for part in parts for note in part._assumptions]
    if lost := sorted({name for part in parts for name in part.layers} - layers.keys()):
        notes.append(f"Left out, since not every batch has them: {', '.join(lost)}.")
    beside: dict[str, Any] = {
        f"_{name}": join([part._beside()[name] for part in parts]) for name in first._beside()
    }
    return replace(
        first,
        **beside,
        spectrum=join_spectra([part.spectrum for part in parts]),
        skipped=skipped,
        equivariance_error=max(errors, default=None),
        layers=layers,
        activations=activations,
        orbits=orbits,
        _caveats=list(dict.fromkeys(caveat for part in parts for caveat in part._caveats)),
        _assumptions=list(dict.fromkeys(notes)),
        _log_real_norm=torch.cat([part._log_real() for part in parts]),
    )


def join_by_name(sections: Sequence[dict[str, Result]]) -> dict[str, Result]:
    shared = [name for name in sections[0] if all(name in other for other in sections)]
    return {name: join([other[name] for other in sections]) for name in shared}


def beside_control(result: Result, control: Result, kind: str) -> Result:
    """Each part gets the control's part. `kind` says how the control was made."""
    ours, theirs = _outline(result), _outline(control)
    if ours != theirs:
        raise ValueError(
            f"The control must be built as the model is. The model has {ours}, and the control {theirs}."
        )
    parts: dict[str, Any] = {section: {} for section in SECTIONS}
    for section, name, part in result._parts():
        if (other := getattr(control, section).get(name)) is None:
            raise ValueError(f"The control must be built as the model is. It lacks the {part.subject}.")
        parts[section][name] = beside_control(part, other, kind)
    alone: dict[str, Any] = {section: {} for section in SECTIONS}
    return replace(result, **parts, _control=replace(control, **alone, _control_kind=kind))


def _outline(part: Measurement) -> str:
    if band := part.spectrum._action._band_of:  # Either may have needed the higher band.
        return f"{part.subject} on {band}, at depth {part.depth}"
    return (
        f"{part.subject} on {part.space.name}, of full rank {part.spectrum.full_rank:,}, at depth {part.depth}"
    )


def check_any_measured(result: Measurement) -> None:
    everything = [result, *(part for *_, part in result._parts())]
    if all(len(part.skipped) == len(part.spectrum) for part in everything):
        raise ValueError(
            f"No sample has a spectrum: {describe_skipped(result.skipped)}. Look for dead units, weights that "
            "start at zero, or NaN in the inputs and weights. A deep model's gradient may also underflow: try "
            "it in a wider dtype." + "".join(f" {note}" for note in result._caveats)
        )
