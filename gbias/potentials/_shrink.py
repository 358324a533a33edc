"""`gbias.potentials.shrink`."""

from __future__ import annotations

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from gbias.atoms import Frames, check_elements, read_frames, read_potential
from gbias.common import GbiasWarning, positive_number, truth_value, whole_number
from gbias.potentials import _dynamics
from gbias.potentials._frames import for_timing, split, spread
from gbias.potentials._result import ShrunkPotential, Values, calculated, errors, force_size, labels_of
from gbias.potentials._symmetry import rotated
from gbias.potentials._teacher import Teacher
from gbias.widths import Shrinker, copy_of, seconds, seeded

if TYPE_CHECKING:
    from ase import Atoms

_USUAL_ERROR = 0.03
_GAIN_OF_DISTILLING = 3.0
"""About how many times less the force error is after it."""
_TRIAL_STEPS, _MOST_DRIFT, _MOST_TRIAL_ERROR = 150, 0.02, 0.5
_HELD_OUT_EDGES = 20_000


def shrink(
    model: object,
    frames: Frames,
    path: str | os.PathLike[str],
    *,
    speedup: float | None = None,
    force_error: float | None = None,
    steps: int | None = None,
    equal_widths: bool = False,
    temperature: float = 500.0,
    modal: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ShrunkPotential:
    """Writes a faster potential for one system, as an ordinary SevenNet or MACE file.

    The new model knows only the elements of the frames. If it fails a short run of dynamics, nothing is
    written.

    Args:
        model: SevenNet's calculator, name or checkpoint, or MACE's calculator, model or file. Such a file is a
            pickle, so loading it runs code.
        frames: A file that ASE reads, with any slice as in "md.traj@::10", or `Atoms`. They need no labels, and
            one relaxed structure is enough.
        path: The new file. It must not exist.
        speedup: How many times as fast it must be, on about 200 atoms and one thread.
        force_error: In place of `speedup`, the largest mean absolute force error against the large model, in
            eV/Å. With no target it is 3% of the forces' root mean square.
        steps: The number of distillation steps, by default 300 to 1,000, fewer for large frames and wide
            models. With 0 the model is only selected and refitted.
        equal_widths: Whether all irreps and blocks get one number of channels, as suits cuEquivariance.
        temperature: The temperature of the shaken frames and of the dynamics, in K.
        modal: SevenNet's fidelity or MACE's head, if the model has several. The small model has only that one.
        seed: Fixes every random choice.
        progress: Whether to show bars. By default they appear in a terminal after a second.

    Returns:
        What was measured on the written file, and its calculator.

    Examples:
        >>> from gbias import potentials
        >>> print(potentials.shrink("7net-0", "water.extxyz", "small.pth", speedup=10))  # doctest: +SKIP
    """
    _check_targets(speedup, force_error)
    steps, seed = None if steps is None else whole_number(steps, "steps", 0), whole_number(seed, "seed", 0)
    temperature, equal_widths = (
        positive_number(temperature, "temperature"),
        truth_value(equal_widths, "equal_widths"),
    )
    path = _free_path(path)
    given = read_frames(frames)
    with seeded(seed), torch.enable_grad(), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        original = read_potential(model, modal)
        potential = original.restricted(check_elements(original, given))
        large = original.calculator(copy_of(original.model))
        # Training files often start with isolated atoms, which have no forces.
        fitted, held_out = split([atoms for atoms in given if len(atoms) > 1 or atoms.pbc.any()] or given)
        teacher = Teacher(potential, fitted, temperature, seed)
        count = max(3, min(100, _HELD_OUT_EDGES // teacher.edges))
        labelled, is_shaken = spread(held_out, count), teacher.is_at_rest or not held_out
        held_out = teacher.shaken(held_out or fitted, count) if is_shaken else labelled
        expected = calculated(large, held_out)
        size_of_forces = force_size(expected)
        if not 0 < size_of_forces < np.inf:
            raise ValueError("The model's forces on these frames are zero, NaN or infinite.")
        if force_error and force_error > size_of_forces:
            raise ValueError(
                f"A force error of {force_error:g} eV/Å is more than the forces, of {size_of_forces:.2g} eV/Å."
            )
        _check_same(
            potential.calculator(copy_of(potential.model)), held_out, expected, "restricted to its elements"
        )
        shrinker, timer = teacher.shrinker(equal_widths, progress), _Timer(large, held_out[0], potential.cutoff)
        trials = _Trials(teacher, shrinker, steps, held_out, expected)
        if speedup:
            # Timings vary, and distilling makes a margin cheap.
            aim = speedup * (1.02 if steps == 0 else 1.1)
            size = shrinker.fast_enough(
                aim, lambda at: timer.speedup(potential.calculator(shrinker.sliced(at)))
            )
            small = trials.best(size)
        else:
            force_error = force_error or _USUAL_ERROR * size_of_forces
            small = trials.accurate_enough(force_error)

        potential.save(small, draft := Path(folder, path.name))
        found = calculated(calculator := potential.load(draft), held_out)
        _check_same(potential.calculator(copy_of(small)), held_out, found, "loaded from its file")
        trial, on_trial = _tried(calculator, large, held_out[0], temperature, seed)
        times, measured, labels = (
            timer.final(calculator),
            errors(found, expected),
            list(map(labels_of, labelled)),
        )
        ratio, missed = np.divide(*next(iter(times.values()))), []
        if speedup and ratio < speedup:
            missed.append(f"A speed-up of {speedup:g} was not reached: it is {ratio:.1f}.")
        if force_error and (error := measured.forces or 0) > force_error:
            missed.append(
                f"A force error of {1000 * force_error:.3g} meV/A was not reached: it is {1000 * error:.3g}."
            )
        label_errors = None
        if any(labels):
            both = (
                [calculated(each, labelled) for each in (large, calculator)] if is_shaken else [expected, found]
            )
            label_errors = errors(both[0], labels, True), errors(both[1], labels, True)
        result = ShrunkPotential(
            path=path,
            calculator=calculator,
            elements=tuple(sorted({symbol for atoms in given for symbol in atoms.symbols})),
            widths={
                name: (before, potential.widths(small)[name])
                for name, before in original.widths(original.model).items()
            },
            parameters=(_count(original.model), _count(small)),
            seconds=times,
            errors=measured,
            force_size=size_of_forces,
            held_out=len(held_out),
            is_shaken=is_shaken,
            label_errors=label_errors,
            rotation_errors=(
                _turned(large, held_out[0], expected[0]),
                _turned(calculator, held_out[0], found[0]),
            ),
            drift=trial.drift,
            trajectory_errors=on_trial,
            femtoseconds=trial.femtoseconds,
            temperature=trial.temperature,
            missed=tuple(missed),
        )
        shutil.move(draft, _free_path(path))
    for line in missed:
        warnings.warn(line, GbiasWarning, stacklevel=2)
    return result


def _check_targets(speedup: float | None, force_error: float | None) -> None:
    if speedup is not None and force_error is not None:
        raise ValueError("Give one target: a speed-up or a force error.")
    if speedup is not None and positive_number(speedup, "speedup") <= 1:
        raise ValueError(f"speedup must be above 1, received {speedup}.")
    if force_error is not None:
        positive_number(force_error, "force_error")


def _free_path(path: str | os.PathLike[str]) -> Path:
    if os.path.lexists(path):
        raise FileExistsError(f"{os.fspath(path)!r} exists. Remove it, or choose another output.")
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"No such folder for the output: {str(Path(path).parent)!r}.")
    return Path(path)


def _check_same(calculator: Any, frames: Sequence[Atoms], expected: Sequence[Values], how: str) -> None:
    found = errors(calculated(calculator, frames[:1]), expected[:1])
    is_same = (found.forces or 0) <= 1e-3 * force_size(expected)
    if not (is_same and (found.energy or 0) <= 1e-4 + 1e-5 * abs(expected[0]["energy"])):
        raise ValueError(
            f"This kind of model is not supported: {how}, its forces change by {found.forces:.2g} "
            "eV/Å, and its "
            f"energy by {found.energy:.2g} eV an atom. Nothing was written."
        )


class _Trials:
    """Models of any size, with their force errors on the held-out frames."""

    def __init__(
        self,
        teacher: Teacher,
        shrinker: Shrinker,
        steps: int | None,
        frames: Sequence[Atoms],
        expected: Sequence[Values],
    ) -> None:
        self._teacher, self._shrinker, self._steps = teacher, shrinker, steps
        self._frames, self._expected = frames, expected
        self._refitted = cache(self._refit)

    def _error(self, small: nn.Module) -> float:
        found = calculated(self._teacher.potential.calculator(copy_of(small)), self._frames)
        return float(np.nan_to_num(errors(found, self._expected).forces or 0, nan=np.inf))

    def _refit(self, size: int) -> tuple[nn.Module, float]:
        self._shrinker.refit(small := self._shrinker.sliced(size), size)
        return small, self._error(small)

    def best(self, size: int) -> nn.Module:
        refitted, error = self._refitted(size)
        if self._steps == 0:
            return refitted
        steps = self._steps or self._teacher.usual_steps(self._shrinker.work(size))
        self._teacher.distil(self._shrinker, small := copy_of(refitted), steps)
        return small if self._error(small) < error else refitted

    def accurate_enough(self, most: float) -> nn.Module:
        """Bisects on refitted models, which are quick to make.

        If distilling gains less than usual, it tries again.
        """
        sizes = sorted({self._shrinker.first(self._shrinker.work, 0.8**power) for power in range(1, 20)})
        gain, bad = _GAIN_OF_DISTILLING if self._steps is None or self._steps >= 300 else 1.0, len(sizes)
        for _ in range(3):
            good = -1
            while bad - good > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if self._refitted(sizes[middle])[1] <= gain * most else (good, middle)
            error = self._error(small := self.best(sizes[max(good, 0)]))
            if error <= most or good <= 0:
                break
            gain, bad = max(1.0, 0.85 * self._refitted(sizes[good])[1] / error), good
        return small


class _Timer:
    """Times the framework's calculators on one thread, with their lists of neighbours."""

    def __init__(self, large: Any, atoms: Atoms, cutoff: float) -> None:
        self._large, self._atoms, self._many = large, atoms, for_timing(atoms, cutoff)
        self._seconds = self._time(large, self._many)

    def _time(self, calculator: Any, atoms: Atoms) -> float:
        def time(run: Callable[[], object], rounds: int) -> float:
            return seconds([run], torch.device(calculator.device), rounds)[0]

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            if calculator is not self._large:
                time(partial(calculator.calculate, self._atoms), 3)  # TorchScript compiles in the first calls.
            first = time(run := partial(calculator.calculate, atoms), 1)
            return first if first > 1 else min(first, time(run, 3))
        finally:
            torch.set_num_threads(threads)

    def speedup(self, calculator: Any) -> float:
        return self._seconds / self._time(calculator, self._many)

    def final(self, calculator: Any) -> dict[int, tuple[float, float]]:
        large = min(self._seconds, self._time(self._large, self._many))
        times = {len(self._many): (large, self._time(calculator, self._many))}
        if len(self._atoms) not in times:
            times[len(self._atoms)] = self._time(self._large, self._atoms), self._time(calculator, self._atoms)
        return times


def _tried(calculator: Any, large: Any, start: Atoms, temperature: float, seed: int) -> tuple[Any, Any]:
    """A run at constant energy, and the errors on it."""
    trial = _dynamics.run(
        calculator, start, temperature, _TRIAL_STEPS, _TRIAL_STEPS // 3, np.random.default_rng(seed)
    )
    if trial.drift <= _MOST_DRIFT:
        expected = calculated(large, trial.frames)
        found = errors(calculated(calculator, trial.frames), expected)
        if (share := (found.forces or 0) / force_size(expected)) <= _MOST_TRIAL_ERROR:
            return trial, found
        failure = f"its force error there was {share:.0%}"
    elif np.isinf(trial.drift):
        failure = f"it blew up after {trial.femtoseconds:g} fs"
    else:
        failure = f"its energy drifted by {1000 * trial.drift:.0f} meV an atom"
    raise ValueError(
        f"The small model failed in a run of dynamics at {temperature:g} K: {failure}. Nothing was written. "
        "Ask for less speed, or give it more steps."
    )


def _turned(calculator: Any, atoms: Atoms, values: Values) -> float:
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    rotation *= np.linalg.det(rotation)
    forces = calculated(calculator, [rotated(atoms, rotation)])[0]["forces"]
    return float(np.abs(forces @ rotation - values["forces"]).mean())


def _count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
