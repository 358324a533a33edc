"""What training records."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from gbias.linear._algebra import log_schatten_norm
from gbias.linear._data import Task
from gbias.linear._network import Network, Weights
from gbias.spectra import Table, columns, spectrum

Curve = Float[Tensor, "records *networks"]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """What `train` returns: float64 curves on the CPU, with a second axis if it trained a list of networks.

    Norms are at p = 2/depth. Those of a ReLU network are means over its local linearizations on the data.
    """

    step: Int[Tensor, " records"]
    """The step of each record."""
    log_loss: Curve
    """The natural logarithm of the loss. Plot this, since `loss` soon underflows."""
    margin: Curve
    """The least margin on the data. It is NaN in regression."""
    norm: Curve
    """The Schatten norm at margin 1, which problem (10) minimises. It is inf until the margin is positive.

    In regression it is that of β as it stands.
    """
    fourier_norm: Curve
    """The Schatten norm of β / ‖β‖."""
    real_norm: Curve
    """The real-space norm of β / ‖β‖."""

    @property
    def loss(self) -> Curve:
        """exp(log_loss), which underflows to 0 late in training."""
        return self.log_loss.exp()

    def __len__(self) -> int:
        return len(self.step)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        medians = f", medians of {self.margin.shape[1]} networks" if self.margin.ndim > 1 else ""
        return Table([[f"History of {len(self):,} records{medians}"], columns(self._rows())])

    def _rows(self) -> list[list[str]]:
        names = ["log_loss", "margin", "norm", "fourier_norm", "real_norm"]
        if self.margin.isnan().all():
            names.remove("margin")
        return [["step", *names]] + [
            [
                f"{self.step[index]:,}",
                *(f"{np.median(getattr(self, name)[index].numpy()):.6g}" for name in names),
            ]
            for index in np.linspace(0, len(self) - 1, min(len(self), 6)).round().astype(int)
        ]


def record(
    model: Network, task: Task, weights: Weights, log_loss: Tensor, margin: Tensor
) -> Float[Tensor, "curves networks"]:
    """The figures in the order of History's fields."""
    fourier, real, length = _log_norms(model, _linearizations(model, task, weights))
    norm = fourier.exp().mean(dim=1)
    if task.targets is None:
        norm = (norm / margin).where(margin > 0, math.inf)
    else:
        margin = torch.full_like(margin, math.nan)
    unit_norms = [(figure - length).exp().nanmean(dim=1) for figure in (fourier, real)]
    return torch.stack([log_loss, margin, norm, *unit_norms]).cpu()


def _linearizations(
    model: Network, task: Task, weights: Weights
) -> Float[Tensor, "networks samples outputs channels size"]:
    if not model.relu:
        return model._linearize(weights)[:, None]
    x = task.x.expand(len(weights[0]), *task.x.shape).clone().requires_grad_()
    margins = task.margins(model._evaluate(weights, x))
    rows = [margins.amin(dim=-1)] if task.targets is None else margins.unbind(-1)
    return torch.stack([torch.autograd.grad(row.sum(), x, retain_graph=True)[0] for row in rows], dim=2)


def _log_norms(model: Network, beta: Float[Tensor, "... outputs channels size"]) -> tuple[Tensor, ...]:
    """The logarithms of β's Schatten and real-space norms at p = 2/depth, and of its length."""
    p, flat = 2 / model.depth, beta.flatten(0, -4)
    measured = spectrum(model._vectors.to_signal(flat), model.space, floor=model._floor)
    schatten = measured.log_norm(p)
    if beta.shape[-3] > 1:
        # A spectrum takes further signals as columns, and a model's outputs are rows.
        coordinates = model._vectors.to_fourier(flat)
        schatten = log_schatten_norm(model._vectors.fourier, coordinates, p, model._floor)
    length = (
        measured.log_norm(2) - math.log(model._vectors.fourier.mass) / 2 - math.log(model._vectors.fourier.gain)
    )
    return torch.stack([schatten, measured.log_real_norm(p), length]).view(3, *beta.shape[:-3]).unbind()
