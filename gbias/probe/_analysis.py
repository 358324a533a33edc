"""The result of an analysis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

from torch import Tensor

from gbias._checks import name_samples
from gbias.groups import Group
from gbias.spaces import Space
from gbias.spectra._norms import PerSample, exp_or_warn
from gbias.spectra._spectrum import Spectrum
from gbias.spectra._table import spectrum_table

_HOW_TO_READ = (
    "Chance is Gaussian noise in the same space. An effective rank below it means that the model leans on "
    "fewer directions than noise does. These are measurements: the theorem covers only linear, full-width "
    "G-CNNs."
)


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """The spectrum of each sample's local linearization. Figures are at p = 2/depth, one value a sample.

    `output` says what was differentiated. `skipped` gives the cause for each sample whose figures are NaN,
    and `notes` anything else that a reader must know.
    """

    spectrum: Spectrum
    depth: int
    output: str
    skipped: dict[int, str]
    _caveats: Sequence[str]
    _assumptions: Sequence[str]
    _read_from_model: Sequence[str]

    @property
    def space(self) -> Space:
        return self.spectrum._action

    @property
    def group(self) -> Group:
        return self.spectrum.group

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.spectrum._action.notes, *self.spectrum._notes, *self._concerns(), *self._assumptions)

    @property
    def p(self) -> float:
        return 2 / self.depth

    @cached_property
    def norm(self) -> PerSample:
        return self.spectrum.norm(self.p)

    @cached_property
    def relative_norm(self) -> PerSample:
        return self.spectrum.relative_norm(self.p)

    @cached_property
    def effective_rank(self) -> PerSample:
        return self.spectrum.effective_rank(self.p)

    def _table(self, title: str) -> str:
        facts = [("depth", f"{self.depth}, so p = 2/{self.depth}"), ("output", self.output)]
        if self._read_from_model:
            facts.append(("source", f"{' and '.join(self._read_from_model)} read from the model"))
        notes = [*self._concerns(), *self._assumptions, _HOW_TO_READ]
        return spectrum_table(self.spectrum, self.p, title, facts, notes)

    def _concerns(self) -> list[str]:
        """The notes that are also warned about."""
        skipped = [f"Some figures are NaN: {describe_skipped(self.skipped)}."] if self.skipped else []
        return [*skipped, *self._caveats]


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Measurement):
    """What `gbias.analyze` returns. `linearization` holds the gradients, in the shape of the inputs."""

    linearization: Tensor

    @cached_property
    def real_norm(self) -> PerSample:
        return self.spectrum.real_norm(self.p)

    def __repr__(self) -> str:
        return self._table("Local linearizations")

    def _as_record(self, step: int) -> Record:
        """Without the gradients and off the accelerator, so that a long history cannot crowd out training."""
        shared = {part.name: getattr(self, part.name) for part in fields(Measurement)}
        shared["spectrum"] = self.spectrum._stored_on("cpu", keep_signal=False)
        return Record(**shared, step=step, _log_real_norm=self.spectrum.log_real_norm(self.p).cpu())


@dataclass(frozen=True, eq=False, repr=False)
class Record(Measurement):
    """One entry of a probe's history, taken after `step` training passes. It lives on the CPU."""

    step: int
    _log_real_norm: PerSample

    @property
    def real_norm(self) -> PerSample:
        return exp_or_warn(self._log_real_norm, "Use a smaller depth.")

    def __str__(self) -> str:
        return self._table(f"Step {self.step:,}: local linearizations")

    def __repr__(self) -> str:
        return f"Record(step={self.step}, median effective rank {self.effective_rank.nanmedian():.4g})"


def describe_skipped(skipped: dict[int, str]) -> str:
    return "; ".join(
        f"{cause} in {name_samples([index for index in skipped if skipped[index] == cause])}"
        for cause in dict.fromkeys(skipped.values())
    )
