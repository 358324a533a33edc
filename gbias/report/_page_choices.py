"""What a page's reader can choose as the run, and which names are compared with each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gbias.analysis import Measurement, Record
from gbias.report._summaries import by_step
from gbias.runs import Run, check_comparable, group_of, lead_section
from gbias.widths import Survey

_OF_THE_MODEL = "local linearizations"


@dataclass(frozen=True, eq=False)
class Seed:
    """One run by step. A saved survey stands as a run with no records, whose one survey is at step 0."""

    run: Run
    records: dict[int, Record]
    surveys: dict[int, Survey]

    @classmethod
    def of(cls, run: Run) -> "Seed":
        records = {record.step: record for record in by_step(run)}
        return cls(run, records, {step: one.survey for step, one in records.items() if one.survey is not None})

    @cached_property
    def tensors(self) -> dict[int, dict[str, Measurement]]:
        return {
            step: {name: part for _, name, part in tensors_of(record)} for step, record in self.records.items()
        }

    @property
    def last(self) -> Record:
        return self.run[-1]


@dataclass(frozen=True, eq=False)
class Choice:
    """All the seeds of a name, or one of them. `group` is the name's place among the names."""

    name: str
    group: int
    seeds: Sequence[Seed]
    singles: Sequence["Choice"] = field(default_factory=list)
    control_of: str | None = None

    @property
    def each(self) -> Sequence["Choice"]:
        """A choice for each seed."""
        return self.singles or [self]

    @cached_property
    def steps(self) -> list[int]:
        """Only those that all seeds have, or a mean would jump where one of them ends."""
        return sorted(set.intersection(*(set(seed.records or seed.surveys) for seed in self.seeds)))

    @cached_property
    def headline(self) -> str:
        """The tensor that stands for the model. Of orbits that is the last, which has seen every layer."""
        record = self.seeds[0].last
        return tensors_of(record)[-1 if lead_section(record) == "orbits" else 0][1]

    @cached_property
    def measured(self) -> list[int]:
        """The steps at which every seed has figures for the headline, or all steps if there is none."""
        parts = {step: self.parts(self.headline, step) for step in self.steps}
        return [step for step in self.steps if parts[step] and all(map(has_figures, parts[step]))] or self.steps

    def parts(self, tensor: str, step: int) -> list[Measurement]:
        """One a seed, or none if a seed lacks it."""
        found = [seed.tensors[step][tensor] for seed in self.seeds if tensor in seed.tensors[step]]
        return found if len(found) == len(self.seeds) else []


def tensors_of(record: Record) -> list[tuple[str, str, Measurement]]:
    """The section, the name on the page and the result. The input's name is left out: models differ in it."""
    further = [(section, part.subject, part) for section, _, part in record._parts()]
    return [("model", _OF_THE_MODEL, record), *further] if lead_section(record) == "model" else further


def has_figures(part: Measurement) -> bool:
    return len(part.skipped) < len(part.spectrum)


def has_depth(record: Record) -> bool:
    """Orbits need no depth. A record of orbits alone stands at p = 1, unless `depth=` gave it another."""
    return lead_section(record) != "orbits" or record.depth != 2


def choices_of_runs(named: Mapping[str, Sequence[Run]]) -> list[Choice]:
    """One a name. The controls that a name's seeds have recorded follow it, as seeds of their own."""
    choices: list[Choice] = []
    for name, runs in named.items():
        check_comparable([run[-1] for run in runs], needs_depth=False)
        choices.append(_choice(name, len(choices), list(map(Seed.of, runs))))
        controls = [Run(filter(None, (record.control for record in run)), run.name) for run in runs]
        if all(controls) and f"{name}, control" not in named:
            choices.append(_choice(f"{name}, control", len(choices), list(map(Seed.of, controls)), name))
    for choice in choices:
        if not choice.steps:
            raise ValueError(f"The seeds of {choice.name!r} have no step in common. Give each its own name.")
    return choices


def choices_of_surveys(named: Mapping[str, Sequence[tuple[str, Survey]]]) -> list[Choice]:
    return [
        _choice(name, group, [Seed(Run((), own), {}, {0: survey}) for own, survey in seeds])
        for group, (name, seeds) in enumerate(named.items())
    ]


def _choice(name: str, group: int, seeds: Sequence[Seed], control_of: str | None = None) -> Choice:
    labels = [seed.run.name for seed in seeds]
    if len(set(labels)) < len(labels):
        labels = [f"seed {n + 1}" for n in range(len(seeds))]
    singles = [Choice(f"{name}: {label}", group, [seed]) for label, seed in zip(labels, seeds, strict=True)]
    return Choice(name, group, seeds, singles if len(seeds) > 1 else [], control_of)


def with_singles(names: Sequence[Choice]) -> list[Choice]:
    """In the order of the page's menu."""
    return [choice for whole in names for choice in (whole, *whole.singles)]


def compared_pairs(names: Sequence[Choice]) -> list[tuple[Choice, Choice]]:
    """A name against its recorded control, and the first name of each model against that model's other names.

    Names are of one model if they agree in its class, depth and group. The page's first name is also set
    against the other models, unless both already have a name to be compared with.
    """
    families: dict[tuple[str, int, str], list[Choice]] = {}
    for choice in names:
        if choice.control_of is None:
            seed = choice.seeds[0]
            families.setdefault((seed.run.model, seed.last.depth, group_of(seed.last)), []).append(choice)
    pairs = [(own, control) for own in names for control in names if control.control_of == own.name]
    pairs += [(first, other) for first, *others in families.values() for other in others]
    leading, *further = families.values()
    return pairs + [(leading[0], family[0]) for family in further if 1 in (len(leading), len(family))]
