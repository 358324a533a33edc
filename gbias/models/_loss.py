"""The user's loss on a batch and its labels."""

from collections.abc import Callable
from typing import Any

from gbias.common import as_tensor
from gbias.models._arguments import signature_of
from gbias.models._replica import Replica
from gbias.models._trees import is_keyed


def check_loss(loss: object) -> None:
    if not callable(loss):
        raise TypeError("loss must be a function of the output, such as lambda out: cross_entropy(out, y).")


def mean_loss(replica: Replica, loss: Callable[..., Any]) -> Callable[[object], float]:
    """As a function of the model's result on the replica's batch."""
    wanted = len(set(signature_of(loss).required[1:]) & set(signature_of(loss).positional))
    labels = (replica.labels or [replica.inputs] * is_keyed(replica.inputs))[:wanted]
    if len(labels) < wanted:
        raise TypeError(
            "loss takes labels after the output, and the batch has too few. Pass a loader that yields them "
            "after the inputs, or a loss of the output alone, such as lambda out: cross_entropy(out, y)."
        )
    return lambda result: as_tensor(replica.twin(loss)(result, *labels), "The loss").double().mean().item()
