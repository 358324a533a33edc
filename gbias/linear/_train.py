"""The training loop."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from tqdm.auto import trange

from gbias.common import (
    ArrayLike,
    GbiasWarning,
    positive_number,
    real_number,
    truth_value,
    whole_number,
)
from gbias.linear._adapted import as_network
from gbias.linear._data import Task, read_task
from gbias.linear._descent import DEFAULT_MOMENTUM, Adaptive, Descent, Flat, Plain
from gbias.linear._ensemble import Ensemble
from gbias.linear._history import History, record
from gbias.linear._losses import LOG_LOSSES, read_loss
from gbias.linear._network import Network
from gbias.linear._optimizer import ByOptimizer, OptimizerLike
from gbias.linear._separability import check_separable, is_feasible
from gbias.linear._vectors import Inputs
from gbias.spaces import SpaceLike

_LARGEST_MARGIN = 1e6


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    model: nn.Module | Sequence[Network],
    x: Inputs,
    y: ArrayLike,
    steps: int = 3000,
    *,
    loss: str = "exponential",
    learning_rate: float | None = None,
    momentum: float | None = None,
    every: int | None = None,
    progress: bool | None = None,
    optimizer: OptimizerLike | None = None,
    weight_decay: float | None = None,
    space: SpaceLike | None = None,
) -> History:
    """Full-batch gradient descent, in place. By default the step size adapts to the loss.

    Adaptive steps follow the gradient of the loss's logarithm. Each has the length δ‖W‖, and δ falls to 0 over
    the run, so a run is not the start of a longer one. An interrupted run keeps its progress, and one that
    diverges leaves the network as it was.

    Args:
        model: A network, or a list of networks that differ only in their weights, which train as one batch. Or
            any other linear torch model, as for `certify`.
        x: (samples, *grid_shape), (samples, channels, *grid_shape), or the `Coefficients` of such signals.
        y: The labels, (samples,). Of two the larger stands for +1, and more count from 0. In regression the
            targets, (samples,) or (samples, outputs).
        steps: The number of steps.
        loss: "exponential", "logistic", "cross_entropy", or "squared" for regression. Each is a sum over the
            samples.
        learning_rate: A number gives the paper's plain descent (7).
        momentum: Nesterov's. The default is 0.97 with adaptive steps and 0 with plain ones. The theorem is
            about descent without momentum, so for that pass 0.
        every: The steps between records, by default a hundredth of them. The last step has one too.
        progress: Whether to show a bar once a run has taken a second. By default only a terminal gets one.
        optimizer: A torch optimizer on the model's parameters, which it steps in their own dtype. Or its class,
            which is given whichever of `learning_rate`, `momentum` and `weight_decay` you pass.
        weight_decay: λ, which adds λ ‖W‖² / 2 to the loss. The data then need not be separable, as it otherwise
            must be.
        space: As for `certify`.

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
    loss = read_loss(loss)
    ensemble = Ensemble(_read_models(model, x, space))
    network = ensemble.networks[0]
    task = read_task(
        network._inputs(x),
        y,
        network._vectors,
        network.in_channels,
        network._outputs,
        ensemble.weights.device,
        loss == "squared",
    )
    predict, records = network._predictor(task.x), {}

    def margins_at(weights: Flat) -> Tensor:
        return task.margins(predict(ensemble.layers(weights)))

    def log_loss_of(margins: Tensor) -> Tensor:
        return LOG_LOSSES[loss](margins if task.targets is None else margins - task.targets)

    settings = _read_settings(learning_rate, momentum, weight_decay)
    descent: Descent
    if optimizer is None:
        descent, decay = _choose_descent(network, task, steps, settings), settings.get("weight_decay", 0)
        has_decay = decay > 0
    else:
        descent = ByOptimizer(optimizer, settings, ensemble, lambda weights: log_loss_of(margins_at(weights)))
        decay, has_decay = 0, descent.has_decay
    # With weight decay, as in regression, there is a least loss on any data.
    if not (network.relu or has_decay) and task.targets is None:
        check_separable(task)
    is_off = None if progress is None else not truth_value(progress, "progress")
    can_tune = optimizer is not None or learning_rate is not None
    with ensemble.writing_back(), trange(steps + 1, desc="train", disable=is_off, delay=1) as bar:
        for step in bar:
            leaf = ensemble.weights.detach().requires_grad_()
            ensemble.weights, margins = descent.hold(ensemble.weights, margins_at(leaf))
            log_loss = log_loss_of(margins)
            if not log_loss.isfinite().all():
                raise _diverged(step, can_tune)
            if step % every == 0 or step == steps:
                margin = margins.detach().amin(dim=(-2, -1))
                records[step] = record(
                    network, task, ensemble.layers(ensemble.weights), log_loss.detach(), margin
                )
            if not bar.disable and step % 50 == 0:
                bar.set_postfix(log_loss=log_loss.max().item(), refresh=False)
            if step < steps:
                ensemble.notify_hooks(task.x)
                if decay:
                    log_loss = log_loss.logaddexp((decay / 2 * leaf.square().sum(dim=1)).log())
                (gradient,) = torch.autograd.grad(log_loss.sum(), leaf)
                ensemble.weights = descent.step(step, ensemble.weights, log_loss.detach(), gradient)
        if not ensemble.fits_its_dtype():
            raise _diverged(steps, can_tune)
    if steps and not has_decay and (concern := _concern(network, task, margins.detach(), steps, not can_tune)):
        warnings.warn(concern, GbiasWarning, stacklevel=4)
    curves = torch.stack(list(records.values()), dim=1)
    is_list = isinstance(model, list | tuple)
    return History(torch.tensor(list(records), device="cpu"), *(curves if is_list else curves[..., 0]))


def _read_models(model: nn.Module | Sequence[Network], x: Inputs, space: SpaceLike | None) -> list[Network]:
    if not isinstance(model, list | tuple):
        return [as_network(model, x, space)]
    if not all(isinstance(each, Network) for each in model):
        raise TypeError("Only the networks of gbias.linear train as a list. Train other models one by one.")
    return [as_network(each, x, space) for each in model]


def _read_settings(
    learning_rate: float | None, momentum: float | None, weight_decay: float | None
) -> dict[str, float]:
    """Those that were given, by torch's names."""
    settings = {}
    if learning_rate is not None:
        settings["lr"] = positive_number(learning_rate, "learning_rate")
    if momentum is not None:
        settings["momentum"] = real_number(momentum, "momentum")
        if not 0 <= settings["momentum"] < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, received {momentum!r}.")
    if weight_decay is not None:
        settings["weight_decay"] = real_number(weight_decay, "weight_decay")
        if not 0 <= settings["weight_decay"] < math.inf:
            raise ValueError(f"weight_decay must be finite and at least 0, received {weight_decay!r}.")
    return settings


def _choose_descent(network: Network, task: Task, steps: int, settings: dict[str, float]) -> Descent:
    if "lr" in settings:
        return Plain(settings["lr"], settings.get("momentum", 0))
    if task.targets is None:
        return Adaptive(
            steps, network.depth, settings.get("momentum", DEFAULT_MOMENTUM), _largest_margin(network)
        )
    # A fit ends where the path takes it, and momentum would overshoot and so forget a small start.
    usual = DEFAULT_MOMENTUM if settings.get("weight_decay") else 0
    return Adaptive(steps, network.depth, settings.get("momentum", usual), math.inf)


def _largest_margin(network: Network) -> float:
    return min(_LARGEST_MARGIN, torch.finfo(network.weights[0].dtype).max / 256)


def _concern(network: Network, task: Task, margins: Tensor, steps: int, is_adaptive: bool) -> str | None:
    def who(found: Tensor) -> str:
        return f"{found.sum()} of the {len(found)} networks" if len(found) > 1 else "The network"

    # Nobody expects the limit of a short run or of plain descent.
    expects_limit = is_adaptive and steps >= 1000
    remedy = "more steps, more channels or another seed" if network.relu else "more steps"
    if task.targets is not None:
        if expects_limit and (is_off := task.misfit(margins) > 0.01).any() and is_feasible(task):
            return (
                f"{who(is_off)} did not fit the targets in {steps:,} steps, though some β does. Try {remedy}."
            )
        return None
    least = margins.amin(dim=(-2, -1))
    if (least <= 0).any():
        return f"{who(least <= 0)} did not separate the data in {steps:,} steps. Try {remedy}."
    if expects_limit and (is_slow := least < _largest_margin(network) / 1000).any():
        return (
            f"{who(is_slow)} ended far from the limit, at a margin of only {least.min():.3g}. The classes "
            "lie close together: take more steps, or use solve. certify says how far it is."
        )
    return None


def _diverged(step: int, has_rate: bool) -> ValueError:
    remedy = (
        "Lower learning_rate, or the optimizer's own" if step and has_rate else "Scale x or the weights down"
    )
    return ValueError(f"The outputs overflowed at step {step:,}, and the network is left as it was. {remedy}.")
