"""The penalty on a model's local linearizations, and ablations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import html_lines, html_table
from gbias.interventions._ablation import losses_under
from gbias.interventions._linearized import linearized
from gbias.interventions._penalty import Penalty
from gbias.interventions._project import Projection
from gbias.interventions._session import Session


@dataclass(frozen=True, repr=False)
class Ablation:
    """The loss of the unchanged model, with only the chosen part `kept`, and with that part `removed`."""

    full: float
    kept: float
    removed: float
    description: str

    def __repr__(self) -> str:
        return "\n".join([self.description, *(f"  {name:<14}{value:>10}" for name, value in self._rows())])

    def _repr_html_(self) -> str:
        return html_lines([self.description]) + html_table(self._rows())

    def _rows(self) -> list[tuple[str, str]]:
        losses = {"unchanged": self.full, "only those": self.kept, "without those": self.removed}
        return [("", "loss"), *((name, f"{loss:.4g}") for name, loss in losses.items())]


def linearization_penalty(
    model: nn.Module,
    inputs: Any,
    space: Any = None,
    p: float = 1.0,
    *,
    output: Any = None,
    relative: bool = False,
    smoothing: float = 0.0,
    wrt: str | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Float[Tensor, " batch"]:
    """`schatten_penalty` of each sample's local linearization, differentiable in the model's weights.

    As in `analyze`, the model runs in evaluation mode, and its buffers and the random streams stay as they are.
    """
    penalty, session = Penalty(p, relative, smoothing), Session(model, inputs, space, None, wrt, batch, kwargs)
    return penalty(*linearized(session, output, torch.is_grad_enabled()))


def ablate(
    model: nn.Module,
    inputs: Any,
    loss: Callable[[Any], Any],
    space: Any = None,
    *,
    irreps: Any = None,
    rank: int | None = None,
    layer: str | None = None,
    wrt: str | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Ablation:
    """Runs the model with its input, or the output of `layer`, replaced by its `project`ion and by the rest.

    `loss` maps the model's output to a number, or to numbers of which the mean is taken. `space` is that of
    the tensor which is replaced. The model runs in evaluation mode, and is left exactly as found.
    """
    if not callable(loss):
        raise TypeError("loss must be a function of the output, such as lambda out: cross_entropy(out, y).")
    projection = Projection(irreps, rank)
    (full, kept, removed), action = losses_under(
        Session(model, inputs, space, layer, wrt, batch, kwargs), loss, projection
    )
    what = projection.describe()
    where = "the input" if layer is None else f"the output of {layer!r}"
    return Ablation(full, kept, removed, f"{what} of {where}, as {action}")
