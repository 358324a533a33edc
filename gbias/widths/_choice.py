"""Which copies a cut keeps: those above one threshold over all layers."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np
import torch

from gbias.common import plain_name
from gbias.groups import IrrepNames, irrep_names
from gbias.models import Replica, Runner, check_some, copied, select_output
from gbias.widths._cut import LayerProjection, projecting
from gbias.widths._layer import LayerMoments


class Ranking:
    """The real irreps of all layers, by descending value. Each is kept or dropped whole, with both complex
    parts.

    `errors` has the predicted error for each number that is kept, up to the `most` that `drop` leaves.
    """

    def __init__(self, layers: Mapping[str, LayerMoments], by: str, drop: IrrepNames | None) -> None:
        is_dropped, parts = _named(layers, drop), []
        for name, layer in layers.items():
            frame, (values, costs) = layer.frame, layer.ranked(by)
            owners = np.repeat(np.arange(len(frame.labels)), frame.copies)
            places = np.arange(len(owners)) - (frame.copies.cumsum() - frame.copies)[owners]
            leads = (frame.shares[owners] > 0) & (places % frame.steps[owners] == 0)
            sizes = (frame.dims * frame.steps * frame.shares)[owners]
            values = np.where(is_dropped[name][owners], -1, values)
            parts.append([each[leads] for each in (values, sizes, costs * sizes, owners)])
        values, sizes, costs, _ = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-values, kind="stable")
        self.errors = np.sqrt(np.append(costs[order][::-1].cumsum()[::-1], 0))
        self.most = int((values >= 0).sum())
        self._layers, self._by, self._owners = layers, by, [part[-1] for part in parts]
        self._ranks, self._channels = order.argsort(), sizes[order].cumsum()

    def within_share(self, keep: float) -> int:
        return min(self.most, int((self._channels <= keep * self._channels[-1] + 1e-9).sum()))

    def within_error(
        self, error: float, measure: Callable[[dict[str, LayerProjection]], float]
    ) -> tuple[int, float]:
        """The fewest whose error is within that as predicted and as measured, and the measured one."""
        low, high, at_high = int((self.errors > error).sum()), self.most, None
        count = min(low, high)
        while low < high or at_high is None:
            measured = measure(self.cuts(count)) if low <= high else self.errors[high]
            if measured <= error:
                high, at_high = count, measured
            elif count >= high:
                raise ValueError(
                    f"drop= alone has an error of {measured:.3g}, which is more than error={error}."
                )
            else:
                low = count + 1
            count = (low + high) // 2
        return high, at_high

    def cuts(self, count: int) -> dict[str, LayerProjection]:
        is_kept, cuts = np.split(self._ranks < count, np.cumsum(list(map(len, self._owners)))), {}
        for (name, layer), owners, chosen in zip(self._layers.items(), self._owners, is_kept, strict=False):
            frame = layer.frame
            kept = np.bincount(owners[chosen], minlength=len(frame.labels)) * frame.steps
            cuts[name] = LayerProjection(
                layer, np.where(frame.shares > 0, kept, kept[frame.partners]), self._by
            )
        return cuts


def measured_error(
    runner: Runner, inputs: object, output: str, floor: float, cuts: Mapping[str, LayerProjection]
) -> float:
    """The root mean square change of the output. Round-off, which `floor` sets, counts as none."""

    def squares(replica: Replica) -> tuple[int, float, float]:
        call, scores, unchanged = replica.call(), [], None
        if not call.samples.count:
            raise ValueError("A batch is empty. inputs must be a batch of one or more samples.")
        for visit in (None, projecting(cuts)):
            result = replica.run(call.arguments(), visit)
            unchanged = copied(result) if visit is None else unchanged
            choice = replica.copy_of(runner.options.output)
            values, description = select_output(result, choice, call.samples, unchanged)
            if description != output:
                raise ValueError(
                    f"The survey's output is {output}, and this is {description}. Pass its output=."
                )
            scores.append(values.detach().double().clone())
        if not scores[0].isfinite().all():
            raise ValueError("The model's output has NaN or infinite entries. Look for them in the inputs.")
        return (
            call.samples.count,
            float((scores[1] - scores[0]).square().nan_to_num(torch.inf).sum()),
            float(scores[0].square().sum()),
        )

    check_some(parts := runner.map(squares, inputs, progress=False))
    count, change, size = np.sum(parts, axis=0)
    return math.sqrt(change / count) if change > (100 * floor) ** 2 * size else 0.0


def _named(layers: Mapping[str, LayerMoments], names: IrrepNames | None) -> dict[str, np.ndarray]:
    """For each layer, the irreps that are named, or whose conjugates are. A number is a degree."""
    found = {name: np.zeros(len(layer.frame.labels), dtype=bool) for name, layer in layers.items()}
    for each in [] if names is None else irrep_names(names):
        spelled, is_known = plain_name(str(getattr(each, "label", each))), False
        for name, layer in layers.items():
            frame = layer.frame
            hits = np.array([spelled in _spellings(label) for label in frame.labels])
            found[name] |= hits | (hits[frame.partners] & (frame.partners >= 0))
            is_known |= bool(hits.any())
        if not is_known:
            labels = list(dict.fromkeys(label for layer in layers.values() for label in layer.dims))
            raise ValueError(f"drop: no layer holds {each!r}. The labels are {', '.join(labels[:12])}.")
    return found


def _spellings(label: str) -> list[str]:
    degree = re.fullmatch(r"(?:[a-z]=-?|E|irrep_(?:\d,)?)?([\d/]+)[eo*]?", label)
    return [plain_name(label), *([degree[1]] if degree else [])]
