"""The large model, with the frames on which it teaches the small one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from gbias.atoms import Graph, Response, cluster, graph_of, joined, respond
from gbias.plugin import Potential
from gbias.potentials import _dynamics
from gbias.potentials._frames import shaken, spread
from gbias.widths import Arguments, Shrinker, Task, copy_of

if TYPE_CHECKING:
    from ase import Atoms

# Amounts of data are counted in edges, which is what they cost.
_BATCH, _TO_REFIT, _GIVEN, _TO_DISTIL, _OWN = 1000, 36_000, 80_000, 110_000, 60_000
_MOST_OWN_FRAMES, _STEPS_A_FRAME = 100, 8
_NUDGE = 0.02
_RATE = 0.01
_BOLTZMANN = 8.617333e-5


class Teacher:
    """`length` is how far an atom moves at the temperature, in Å, by the frames' stiffness."""

    def __init__(self, potential: Potential, frames: Sequence[Atoms], temperature: float, seed: int) -> None:
        self.potential, self._frames, self._temperature = potential, frames, temperature
        self._random = np.random.default_rng(seed)
        potential.model = copy_of(potential.model).requires_grad_(False)
        graphs = [graph_of(shaken(atoms, 0, self._random), potential) for atoms in spread(frames, 2)]
        self.edges = round(np.mean([len(graph.vectors) for graph in graphs]))
        if not self.edges:
            raise ValueError(
                f"No atom of the frames has a neighbour within the cutoff, {potential.cutoff:g} Å."
            )
        forces, moved = (self._forces(joined(graphs).nudged(length)) for length in (0, _NUDGE))
        stiffness = float((moved - forces).square().mean().sqrt()) / _NUDGE
        self.length = min(0.15, math.sqrt(_BOLTZMANN * temperature / max(stiffness, 1e-6)))
        self.is_at_rest = float(forces.square().mean().sqrt()) < 0.3 * stiffness * self.length
        self._labelled: list[tuple[Graph, Response]] = []

    def _forces(self, graph: Graph) -> Tensor:
        return respond(self.potential, self.potential.model, graph).forces

    def _count(self, edges: int, fewest: int = 6) -> int:
        return max(fewest, min(edges // self.edges, 1000))

    def shaken(self, frames: Sequence[Atoms], count: int) -> list[Atoms]:
        """Frames that are already warm get less."""
        low, high = (0.4, 1.6) if self.is_at_rest else (0.1, 0.7)
        chosen = itertools.islice(itertools.cycle(spread(frames, count)), count)
        return [shaken(atoms, self.length * self._random.uniform(low, high), self._random) for atoms in chosen]

    def _mixed(self, edges: int, given_edges: int) -> list[Atoms]:
        given = spread(self._frames, self._count(given_edges // (6 if self.is_at_rest else 1), 3))
        return given + self.shaken(self._frames, max(3, self._count(edges) - len(given)))

    def _batches(self, frames: Sequence[Atoms]) -> Iterator[Graph]:
        order = self._random.permutation(len(frames))
        for part in np.array_split(order, math.ceil(len(frames) / max(1, round(_BATCH / self.edges)))):
            if len((graph := joined([graph_of(frames[index], self.potential) for index in part])).vectors):
                yield graph

    def shrinker(self, is_equal: bool, progress: bool | None) -> Shrinker:
        """The energy's gradients rank the channels, and the forces weigh the layers."""
        graphs = list(self._batches(self._mixed(_TO_REFIT, _TO_REFIT * 2 // 3)))
        task = Task(
            self.potential.model,
            [Arguments(tuple(graph), {}) for graph in graphs],
            lambda energies: [energies.sum()],
            nudged=[Arguments(tuple(graph.nudged(_NUDGE)), {}) for graph in graphs],
            call=self.potential.energies,
        )
        few = graphs[0] if len(graphs[0].vectors) < 2 * _BATCH else cluster(graphs[0], 40)
        ties = self.potential.equal_widths() if is_equal else ()
        return Shrinker(task, ties=ties, likely_share=0.2, judged=lambda: self._forces(few), progress=progress)

    def usual_steps(self, work: float) -> int:
        """Fewer for large frames, and for a model that keeps much of the work and so starts nearer."""
        return round(max(300, 1000 * min(1, 1300 / self.edges) * min(1, 0.06 / work) ** 0.7))

    def distil(self, shrinker: Shrinker, small: nn.Module, steps: int) -> None:
        """A fifth of the way in, frames from the small model's own dynamics join the data."""
        if not self._labelled:
            self._label(self._mixed(_TO_DISTIL, _GIVEN), shrinker.bar)
        order: list[int] = []

        def loss(step: int) -> Tensor:
            if step == steps // 5:
                self._label(self._visited(small, min(steps // 5, _MOST_OWN_FRAMES)), shrinker.bar)
                order.clear()
            if not order:
                order.extend(self._random.permutation(len(self._labelled)))
            graph, wanted = self._labelled[order.pop()]
            found, count = respond(self.potential, small, graph, with_graph=True), len(graph.numbers)
            energy, virial = (
                (found.energies - wanted.energies).sum().abs(),
                (found.virial - wanted.virial).norm(),
            )
            return ((found.forces - wanted.forces).norm(dim=1).sum() + energy + 0.2 * virial) / count

        shrinker.distil(small, loss, steps, _RATE)

    def _label(self, frames: Sequence[Atoms], bar: Callable) -> None:
        graphs = list(self._batches(frames)) if frames else []
        with bar("labelling", len(graphs)) as shown:
            for graph in graphs:
                if (response := respond(self.potential, self.potential.model, graph)).forces.isfinite().all():
                    self._labelled.append((graph, response))
                shown.update()

    def _visited(self, small: nn.Module, most: int) -> list[Atoms]:
        """Runs that start from several frames, at up to twice the temperature."""
        calculator, count = self.potential.calculator(copy_of(small)), min(most, self._count(_OWN))
        frames = []
        for start, factor in zip(itertools.cycle(spread(self._frames, 4)), (0.7, 1.0, 1.4, 2.0)):
            steps, temperature = math.ceil(count / 4) * _STEPS_A_FRAME, factor * self._temperature
            with torch.enable_grad():
                frames += _dynamics.run(
                    calculator, start, temperature, steps, _STEPS_A_FRAME, self._random, True
                ).frames
        return frames
