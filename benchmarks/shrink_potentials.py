"""gbias.potentials.shrink on water, silicon and acetylacetone, beside the same widths from a random start.

Usage: python benchmarks/shrink_potentials.py FOLDER [ROW ...] [--acetylacetone FOLDER] [--no-control]

FOLDER keeps the frames and the models for later runs. The acetylacetone frames are those of
davkovacs/BOTNet-datasets: train_300K.xyz, test_MD_300K.xyz and test_MD_600K.xyz.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path
from typing import Any

import ase.io
import frames
import torch
from ase import Atoms

from gbias import potentials
from gbias.atoms import graph_of, read_potential, respond
from gbias.potentials import _frames, _result, _teacher
from gbias.widths import Arguments, Shrinker, Task

ROWS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "water": ("7net-0", "water", {"speedup": 10}),
    "water-20": ("7net-0", "water", {"speedup": 20}),
    "water-refit": ("7net-0", "water", {"speedup": 6, "steps": 0}),
    "silicon": ("7net-l3i5", "silicon", {"speedup": 4, "steps": 0}),
    "mace": ("mace", "acetylacetone", {"speedup": 3}),
}


def inputs(row: str, folder: Path, molecules: Path) -> tuple[str, list[Atoms], dict[str, list[Atoms]]]:
    """The model, its frames, and further ones that shrink never sees."""
    model, system, _ = ROWS[row]
    if system == "water":
        if not (path := folder / "water.extxyz").exists():
            potential = read_potential(model, None)
            ase.io.write(path, frames.water(potential.calculator(potential.model)))
        return model, ase.io.read(path, ":60"), {"12 later frames": ase.io.read(path, "60:")}
    if system == "silicon":
        cells = [frames.silicon()[1] for _ in range(8)]
        for seed, atoms in enumerate(cells):
            atoms.rattle(0.08, seed=seed)
        return model, frames.silicon(), {"cells shaken by 0.08 A": cells}
    if not (path := folder / "mace.model").exists():
        torch.save(frames.trained_mace(molecules / "train_300K.xyz"), path)
    tests = {f"{t} K": ase.io.read(molecules / f"test_MD_{t}K.xyz", "::20") for t in (300, 600)}
    return str(path), ase.io.read(molecules / "train_300K.xyz", ":"), tests


def from_a_random_start(model: str, small: Path, given: list[Atoms], seconds: float) -> Any:
    """The same widths, data, loss and optimizer, for as many steps as fit into the time."""
    elements = sorted(set(given[0].numbers.tolist()))
    teacher = _teacher.Teacher(
        read_potential(model, None).restricted(elements), _frames.split(given)[0], 500, 0
    )
    potential = read_potential(small, None)
    graphs = [graph_of(atoms, potential) for atoms in teacher.shaken(given, 1 + 4000 // teacher.edges)]
    task = Task(
        potential.model, [Arguments(tuple(g), {}) for g in graphs], lambda e: [e], call=potential.energies
    )
    shrinker = Shrinker(task, judged=lambda: torch.zeros(1), progress=False)
    end = time.process_time() + seconds  # Setting up does not count.

    def start(steps: int) -> float:
        for name, weight in potential.model.named_parameters():
            if name.endswith(".weight"):
                weight.data.normal_()
            elif "contractions" in name:
                weight.data.normal_(std=1 / weight.shape[1])
        times: list[float] = []
        teacher.distil(Clocked(shrinker, times), potential.model, steps)
        return sorted(b - a for a, b in itertools.pairwise(times))[len(times) // 2]

    a_step = start(12)  # This labels the frames too.
    before = time.process_time()
    respond(teacher.potential, teacher.potential.model, graphs[0])
    own_frames = (time.process_time() - before) * min(100, 60_000 // teacher.edges)
    start(steps := max(50, int((end - time.process_time() - own_frames) / a_step)))
    print(f"The random start took {steps} steps, and ended {time.process_time() - end:+.0f} s from the limit.")
    return potential.calculator(potential.model)


class Clocked:
    """A shrinker that notes the time of each step. It takes steps twice as large, as suits a random start."""

    def __init__(self, shrinker: Shrinker, times: list[float]) -> None:
        self.shrinker, self.times, self.bar = shrinker, times, shrinker.bar

    def distil(self, small: torch.nn.Module, loss: Any, steps: int, rate: float) -> None:
        def clocked(step: int) -> torch.Tensor:
            self.times.append(time.process_time())
            return loss(step)

        self.shrinker.distil(small, clocked, steps, 2 * rate)


def compare(calculators: dict[str, Any], large: Any, tests: dict[str, list[Atoms]]) -> None:
    for title, cells in tests.items():
        expected, labels = _result.calculated(large, cells), list(map(_result.labels_of, cells))
        size = _result.force_size(expected)
        print(f"On {title}, with forces of {1000 * size:.0f} meV/A:")
        for name, calculator in {"the large model": None, **calculators}.items():
            found = _result.calculated(calculator, cells) if calculator else expected
            error, on_labels = (_result.errors(found, each).forces for each in (expected, labels))
            against = f", and {1000 * on_labels:.1f} against the labels" if on_labels else ""
            print(f"  {name}: {error / size:.2%}, or {1000 * error:.1f} meV/A{against}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--acetylacetone", type=Path, default=Path("acetylacetone"))
    parser.add_argument("--control", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    arguments.folder.mkdir(exist_ok=True)
    for row in arguments.rows:
        model, given, tests = inputs(row, arguments.folder, arguments.acetylacetone)
        path, note = arguments.folder / f"{row}.small", arguments.folder / f"{row}.seconds"
        if not path.exists():
            start = time.process_time()
            small = potentials.shrink(model, given, path, progress=False, **ROWS[row][2])
            note.write_text(f"{time.process_time() - start:.0f}")
            print(f"\n{small}")
        print(f"\n{row}: made in {note.read_text()} s of one core", flush=True)
        large = read_potential(model, None)
        calculators = {"shrink": large.load(path)}
        if arguments.control:
            calculators["a random start"] = from_a_random_start(model, path, given, float(note.read_text()))
        compare(calculators, large.calculator(large.model), tests)


if __name__ == "__main__":
    main()
