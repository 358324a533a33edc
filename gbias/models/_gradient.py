"""Every sample's local linearization from one backward pass, which is right only if samples do not interact."""

import copy
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.graph import GradientEdge

from gbias.common import torch_internals
from gbias.models._graph import Graph, loses_batch_axis
from gbias.models._rows import find_rows, with_bit
from gbias.models._samples import Owners, Samples, by_row, check_size, peaks

_SUSPICIOUS_RATIO = 2.0**8
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Target:
    """A tensor to differentiate by, as it was when the edge was taken."""

    edge: GradientEdge
    owners: Owners


class Jacobian:
    """Of `scores`, which is (batch, outputs). Each output takes one backward pass.

    `has_underflowed` says that some gradients were too small for the `dtypes`. They are then given in float64.
    """

    def __init__(self, scores: Tensor, graph: Graph, samples: Samples, dtypes: Collection[torch.dtype]) -> None:
        self._scores, self._graph, self._samples, self._dtypes = scores, graph, samples, dtypes
        self._range = max(map(torch.finfo, dtypes), key=lambda info: info.tiny)
        self._eps = max(torch.finfo(dtype).eps for dtype in dtypes)
        self.has_underflowed = False

    def of(self, scores: Tensor) -> "Jacobian":
        """For numbers that are made from each sample's scores alone."""
        other = copy.copy(self)
        other._scores = scores
        return other

    def target(self, edge: GradientEdge, shape: Sequence[int]) -> Target | None:
        """None if it cannot be told which sample each row of axis 0 belongs to."""
        rows = find_rows(shape, self._samples, partial(self._touched, Target(edge, None)), self._gathered)
        return None if rows is None else Target(edge, rows.owners)

    def at(self, targets: Sequence[Target]) -> list[Tensor | None]:
        """(rows, outputs, ...) for each target, or None where the samples interact."""
        if not targets:
            return []
        count, outputs = self._scores.shape
        if outputs > 1:
            entries = outputs * sum(math.prod(_described(target.edge).shape) for target in targets)
            check_size(
                entries, f"The Jacobian of {outputs:,} outputs", "Use smaller batches, or fewer outputs."
            )
        starts, are_graphs = [target.edge.node for target in targets], self._samples.nodes is not None
        keeps_batch = count == 1 or not loses_batch_axis(self._graph, starts, count, are_graphs)
        passes = [self._by_sample(column, targets, keeps_batch) for column in self._scores.unbind(1)]
        return [
            _stacked([part for part in parts if part is not None], outputs)
            for parts in zip(*passes, strict=True)
        ]

    def _by_sample(
        self, scores: Float[Tensor, " batch"], targets: Sequence[Target], keeps_batch: bool
    ) -> Sequence[Tensor | None]:
        """In each target, every row's gradient of its own sample's score. None where the samples interact.

        Half of the samples are weighted by a power of two far below round-off, which is exact and is undone
        afterwards. Anything that leaks into them from the others then stands out, and only that costs more
        passes.
        """
        ones, is_narrow = torch.ones_like(scores), torch.float16 in self._dtypes
        # With no period, so that no shift of the batch maps the halves to themselves.
        is_faint = torch.tensor(
            [index * _GOLDEN_RATIO % 1 > 0.5 for index in range(len(scores))], device=ones.device
        )
        faint = 2.0 ** (math.log2(self._range.tiny) // 3 + 2)
        safe = math.inf if is_narrow else self._range.tiny / faint
        if keeps_batch and not is_narrow and len(scores) > 1:
            weights = ones.masked_fill(is_faint, faint)
            gradients = list(backward(scores, targets, weights))
            for index, target in enumerate(targets):  # Each quotient reuses the memory of the last dividend.
                each = gradients[index]
                gradients[index] = each / by_row(weights, target.owners, each).to(each)
            found = self._peaks(gradients, targets)
            if _is_plausible(found, is_faint, safe / faint) and not (found < safe).any():
                return gradients
        whole, scale = backward(scores, targets, ones), 1.0
        if (self._peaks(whole, targets) < safe).any():
            whole, scale = self._clear_of_underflow(scores, targets, whole)
        kept: Sequence[Tensor | None] = whole
        if len(scores) > 1:
            half = backward(scores, targets, (scale * ones).masked_fill(is_faint, 0))
            # A shift that cancels, as in a softmax of z - z.max(), leaks round-off and is harmless.
            tolerance = min(256 * self._eps, 0.02)
            kept = [
                None
                if _largest(part - each * ~by_row(is_faint, target.owners, each)) > tolerance * _largest(each)
                else each
                for each, part, target in zip(whole, half, targets, strict=True)
            ]
        return [each if each is None or scale == 1 else each.double() / scale for each in kept]

    def _clear_of_underflow(
        self, scores: Tensor, targets: Sequence[Target], plain: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], float]:
        """The gradients times a scale. A power of two changes no digit, unless some were lost without it."""
        ones, is_finite = torch.ones_like(scores), self._peaks(plain, targets).isfinite()
        for share in (7 / 8, 1 / 2, 1 / 4):
            scale = 2.0 ** int(share * math.log2(self._range.max))
            scaled = backward(scores, targets, scale * ones)
            if (self._peaks(scaled, targets).isfinite() | ~is_finite).all():
                # A backward pass that clips is not linear, and differs between any two scales.
                if self._differ(scaled, plain, scale, targets) and not self._differ(
                    scaled, backward(scores, targets, scale / 2 * ones), 2, targets
                ):
                    self.has_underflowed = True
                    return scaled, scale
                break
        return plain, 1.0

    def _differ(
        self, large: Sequence[Tensor], small: Sequence[Tensor], ratio: float, targets: Sequence[Target]
    ) -> bool:
        errors = self._peaks(
            [a.double() - ratio * b.double() for a, b in zip(large, small, strict=True)], targets
        )
        return bool((errors > max(4 * self._eps, 1e-5) * self._peaks(large, targets)).any())

    def _peaks(self, gradients: Sequence[Tensor], targets: Sequence[Target]) -> Float[Tensor, "targets batch"]:
        pairs = zip(gradients, targets, strict=True)
        return torch.stack(
            [peaks(each, target.owners, len(self._scores)).to(self._scores.device) for each, target in pairs]
        )

    def _touched(self, target: Target, bit: int, value: int) -> Tensor:
        chosen = with_bit(self._samples.count, bit, value).to(self._scores.device)
        # Unequal weights, since outputs such as probabilities have a constant sum.
        weights = torch.arange(1, 1 + self._scores.shape[1], device=chosen.device).sqrt() * chosen[:, None]
        return backward(self._scores, [target], weights.to(self._scores))[0].nan_to_num(0) != 0

    @cached_property
    def _gathered(self) -> list[Tensor]:
        """Many models find their own edges. The indices that they gather nodes by give each edge's graph."""
        if (nodes := self._samples.nodes) is None:
            return []
        indices = (torch_internals.index_into_rows(node, len(nodes)) for node in self._graph)
        return [nodes[index] for index in indices if index is not None]


def _stacked(parts: list[Tensor], outputs: int) -> Tensor | None:
    if len(parts) < outputs:
        return None
    return torch.stack(parts, 1) if parts[1:] else parts[0][:, None]


def backward(scores: Tensor, targets: Sequence[Target], weights: Tensor) -> Sequence[Tensor]:
    edges = [target.edge for target in targets]
    try:
        found = torch.autograd.grad(scores, edges, weights, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if type(error) is not RuntimeError:  # Such as running out of memory.
            raise
        raise ValueError(
            f"The model's backward pass failed. {error} A model that differentiates inside forward frees its "
            "graph where gbias cannot prevent it: in scripted code, or with backward(). Analyse it before "
            'scripting, or switch that off with its own argument, such as kwargs={"compute_force": False}.'
        ) from error
    return tuple(
        _zeros(edge, scores) if each is None else each for each, edge in zip(found, edges, strict=True)
    )


def _described(edge: GradientEdge) -> Tensor:
    """Only its shape and dtype."""
    return torch_internals.results_of(edge.node)[edge.output_nr]


def _zeros(edge: GradientEdge, like: Tensor) -> Tensor:
    return like.new_zeros(_described(edge).shape, dtype=_described(edge).dtype)


def _is_plausible(found: Float[Tensor, "targets batch"], is_faint: Tensor, least: float) -> bool:
    usual = found.masked_fill(is_faint, 0).nan_to_num(0, 0).amax(dim=1, keepdim=True)
    return bool((~is_faint | (found > least) & (found <= _SUSPICIOUS_RATIO * usual)).all())


def _largest(x: Tensor) -> Tensor:
    return x.nan_to_num(0, 0, 0).abs().max() if x.numel() else x.new_zeros(())
