"""A run's records, from a file or from memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, overload

from gbias.analysis import Record
from gbias.files import FileName, read_path, reading, to_csv, to_frame, to_json
from gbias.runs import _export
from gbias.runs._encoding import read_records
from gbias.runs._writer import save
from gbias.spectra import Table

if TYPE_CHECKING:
    import pandas


class Run(Sequence[Record]):
    """A sequence of records, as `gbias.load` returns it.

    Args:
        records: A probe's `history`, to make a run in memory.
        name: Its name in pictures and exports.

    Attributes:
        model: The name of the model's class.
        versions: The versions of the libraries that wrote each part of the run.
        theorem: Which of the theorem's assumptions the model meets, where it is one of `gbias.linear`.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> with gbias.attach(nn.Linear(8, 1), "D4", inputs=torch.randn(4, 8)) as probe:
        ...     record = probe.record()
        >>> run = gbias.Run(probe.history, "first")
        >>> len(run), run.model
        (1, 'Linear')
    """

    def __init__(self, records: Iterable[Record], name: str = "run") -> None:
        self._records, self.name = tuple(records), str(name)
        if strays := [record for record in self._records if not isinstance(record, Record)]:
            raise TypeError(f"A run is made of a probe's records, received {type(strays[0]).__name__}.")
        self.model = self._records[-1]._model if self._records else ""
        self.versions: list[dict[str, str]] = []
        self.theorem: dict[str, bool] | None = self._records[-1]._theorem if self._records else None

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> Run: ...

    def __getitem__(self, index: int | slice) -> Record | Run:
        if not isinstance(index, slice):
            return self._records[index]
        part = Run(())
        vars(part).update(vars(self), _records=self._records[index])
        return part

    def __len__(self) -> int:
        return len(self._records)

    def save(self, path: FileName) -> None:
        """Writes a file for `gbias.load`, whole or not at all.

        Args:
            path: A new file. One that exists is never replaced.
        """
        save(self, read_path(path), self.model, self.theorem, self.versions)

    def to_frame(self, by: str = "sample", *, depth: int | None = None) -> pandas.DataFrame:
        """A tidy pandas DataFrame.

        Every row has `run`, `step`, `section` and `name`. The section is "model", "layers", "activations",
        "watched", "orbits" or "survey". With a control there are also columns such as `control_effective_rank`
        and `data_energy`.

        Args:
            by: What a row stands for. "sample" has each sample's norms and ranks, with their chance levels.
                "irrep" has `irrep`, `dim`, and the mean `energy` and `chance_energy`. "value" has `sample`,
                `irrep`, `dim`, `index` and `singular_value`. "copy" has the rows of each record's
                `Survey.to_frame`.
            depth: Gives the figures at another depth than the run's, except `real_norm`, which is stored only
                for the run's own.
        """
        return to_frame(_export.columns(self, self.name, by, depth))

    def to_csv(self, path: FileName, by: str = "sample", *, depth: int | None = None) -> None:
        """Writes the rows of `to_frame`. A name that a spreadsheet would take for a formula gets an apostrophe.

        Args:
            path: A new file, or an earlier CSV export, which is replaced.
            by: As for `to_frame`.
            depth: As for `to_frame`.
        """
        to_csv(_export.columns(self, self.name, by, depth), path)

    def to_json(self, path: FileName, by: str = "sample", *, depth: int | None = None) -> None:
        """Writes the rows of `to_frame`, as a list of objects. NaN and inf are null.

        Args:
            path: A new file, or an earlier JSON export, which is replaced.
            by: As for `to_frame`.
            depth: As for `to_frame`.
        """
        to_json(_export.columns(self, self.name, by, depth), path)

    def __repr__(self) -> str:
        if not self._records:
            return f"Run {self.name!r}, with no records"
        steps = f"steps {self[0].step:,} to {self[-1].step:,}"
        count = "1 record" if len(self) == 1 else f"{len(self):,} records"
        return f"Run {self.name!r}: {count}, {steps}, on {self[-1].space}"

    def _repr_html_(self) -> str:
        return Table([[repr(self)]]).html() + "".join(record._repr_html_() for record in self[-1:])


def load(path: FileName) -> Run:
    """Reads a saved run. It needs neither the model nor its libraries.

    Args:
        path: A file that `attach(path=...)` wrote or is writing, or one from `Run.save`.

    Returns:
        The records that are complete. Their spaces and groups are descriptions, which cannot measure anything
        new.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> import tempfile
        >>> model = nn.Linear(8, 1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with gbias.attach(model, "D4", path=f"{folder}/run.gbias"):
        ...         output = model(torch.randn(4, 8))
        ...     gbias.load(f"{folder}/run.gbias")[-1].step
        0
    """
    file = read_path(path)
    with reading(file) as connection:
        records, sessions = read_records(connection)
        run = Run(records, file.stem)
        run.versions = [session["versions"] for session in sessions]
        for session in sessions[-1:]:
            run.model, run.theorem = session["model"], session["theorem"]
    return run
