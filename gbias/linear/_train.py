"""The training loop."""

import warnings
from collections.abc import Sequence

import torch
from tqdm.auto import trange

from gbias.common import (
    ArrayLike,
    GbiasWarning,
    one_of,
    positive_number,
    real_number,
    truth_value,
    whole_number,
)
from gbias.linear._data import read_task
from gbias.linear._descent import DEFAULT_MOMENTUM, Adaptive, Descent, Plain
from gbias.linear._ensemble import Ensemble
from gbias.linear._history import History, record
from gbias.linear._losses import LOG_LOSSES
from gbias.linear._network import Network, read_network
from gbias.linear._separability import check_separable
from gbias.linear._vectors import Inputs

_LARGEST_MARGIN = 1e6


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    model: Network | Sequence[Network],
    x: Inputs,
    y: ArrayLike,
    steps: int = 3000,
    *,
    loss: str = "exponential",
    learning_rate: float | None = None,
    momentum: float | None = None,
    every: int | None = None,
    progress: bool = True,
) -> History:
    """Full-batch descent, in place. By default the steps adapt to the loss.

    Args:
        model: A network, or a list of networks that differ only in their weights, which train as one batch.
        x: (samples, *grid_shape), (samples, channels, *grid_shape), or the `Coefficients` of such signals.
        y: The labels, (samples,). Of two the larger stands for +1, and more count from 0.
        steps: How many to take.
        loss: "exponential", "logistic" or "cross_entropy".
        learning_rate: A number gives the paper's plain descent (7).
        momentum: Nesterov's. The default is 0.97 with adaptive steps and 0 with plain ones.
        every: The steps between records, by default a hundredth of them. The last step has one too.
        progress: Whether to show a bar once a run has taken a second.

    Returns:
        The curves of the loss, the margin and the norms.

    Examples:
        >>> from gbias import linear
        >>> model = linear.GCNN("C4", depth=2, seed=0)
        >>> history = linear.train(model, [[1, 0, 0, 0], [0, 0, 1, 0]], [1, 0], steps=300, progress=False)
        >>> round(history.norm[-1].item(), 2)
        4.0
    """
    steps = whole_number(steps, "steps", minimum=0)
    every = max(steps // 100, 1) if every is None else whole_number(every, "every")
    log_loss_of = LOG_LOSSES[one_of(loss, tuple(LOG_LOSSES), "loss")]
    ensemble = Ensemble(model if isinstance(model, list | tuple) else [read_network(model)])
    network = ensemble.networks[0]
    descent = _choose_descent(network, steps, learning_rate, momentum)
    task = read_task(x, y, network.group, network.in_channels, network.classes, ensemble.weights.device)
    if not network.relu:
        check_separable(task)
    predict, records = network._predictor(task.x), {}
    is_shown = truth_value(progress, "progress")
    with ensemble.writing_back(), trange(steps + 1, desc="train", disable=not is_shown, delay=1) as bar:
        for step in bar:
            leaf = ensemble.weights.detach().requires_grad_()
            margins = task.margins(predict(ensemble.layers(leaf)))
            ensemble.weights, margins = descent.hold(ensemble.weights, margins)
            log_loss = log_loss_of(margins)
            if not log_loss.isfinite().all():
                raise _diverged(step, learning_rate)
            if step % every == 0 or step == steps:
                margin = margins.detach().amin(dim=(-2, -1))
                records[step] = record(
                    network, task, ensemble.layers(ensemble.weights), log_loss.detach(), margin
                )
            if is_shown and step % 50 == 0:
                bar.set_postfix(log_loss=log_loss.max().item(), refresh=False)
            if step < steps:
                ensemble.call_hooks(task.x)
                (gradient,) = torch.autograd.grad(log_loss.sum(), leaf)
                ensemble.weights = descent.step(step, ensemble.weights, log_loss.detach(), gradient)
        if not ensemble.fits_its_dtype():
            raise _diverged(steps, learning_rate)
    if concern := _concern(network, margin, steps, learning_rate is None):
        warnings.warn(concern, GbiasWarning, stacklevel=4)
    curves = torch.stack(list(records.values()), dim=1)
    return History(torch.tensor(list(records), device="cpu"), *(curves[..., 0] if model is network else curves))


def _choose_descent(
    network: Network, steps: int, learning_rate: float | None, momentum: float | None
) -> Descent:
    if momentum is None:
        momentum = DEFAULT_MOMENTUM if learning_rate is None else 0
    if not 0 <= real_number(momentum, "momentum") < 1:
        raise ValueError(f"momentum must be at least 0 and below 1, received {momentum!r}.")
    if learning_rate is not None:
        return Plain(positive_number(learning_rate, "learning_rate"), float(momentum))
    return Adaptive(steps, network.depth, float(momentum), _largest_margin(network))


def _largest_margin(network: Network) -> float:
    return min(_LARGEST_MARGIN, torch.finfo(network.weights[0].dtype).max / 256)


def _concern(network: Network, margins: torch.Tensor, steps: int, is_adaptive: bool) -> str | None:
    def who(found: torch.Tensor) -> str:
        return f"{found.sum()} of the {len(found)} networks" if len(found) > 1 else "The network"

    if steps and (margins <= 0).any():
        remedy = "more steps, more channels or another seed" if network.relu else "more steps"
        return f"{who(margins <= 0)} did not separate the data in {steps:,} steps. Try {remedy}."
    # Nobody expects the limit of a short run or of plain descent.
    if is_adaptive and steps >= 1000 and (is_slow := margins < _largest_margin(network) / 1000).any():
        return (
            f"{who(is_slow)} ended far from the limit, at a margin of only {margins.min():.3g}. The classes "
            "lie close together: take more steps, or use solve. certify says how far it is."
        )
    return None


def _diverged(step: int, learning_rate: float | None) -> ValueError:
    remedy = "Lower learning_rate, or leave it out" if step and learning_rate else "Scale x or the weights down"
    return ValueError(f"The outputs overflowed at step {step:,}, and the network is left as it was. {remedy}.")
