"""Which number of a model's output is differentiated."""

import operator
from typing import Any

from jaxtyping import Float
from torch import Tensor

from gbias.plugin import _first_answer


def check_output(output: Any) -> None:
    is_index = hasattr(output, "__index__") and not isinstance(output, bool) and not getattr(output, "ndim", 0)
    if not (output is None or is_index or callable(output)):
        raise TypeError(
            "output must be an index, or a function from the model's output to one number a sample, "
            f"received {output!r:.60}."
        )


def select_output(result: Any, output: Any, batch: int) -> tuple[Float[Tensor, " batch"], str]:
    """One number for each sample, and a description of it."""
    if callable(output):
        values = _by_sample(output(result), batch, "The output= function")
        if values.shape[1] != 1:
            raise ValueError(
                f"The output= function must return one number a sample: expected shape ({batch},), "
                f"received {values.shape[1]} numbers a sample."
            )
        return values[:, 0], f"the function {getattr(output, '__name__', type(output).__name__)}"
    values = _by_sample(result, batch, "The model")
    count = values.shape[1]
    if output is not None:
        index = operator.index(output)
        if not -count <= index < count:
            raise ValueError(f"output={index} is out of range: the model has {count} outputs a sample.")
        return values[:, index], f"output {index % count} of {count}"
    if count == 1:
        return values[:, 0], "the only output"
    winner, runner_up = values.topk(2, dim=1).values.unbind(dim=1)
    return winner - runner_up, f"winning logit less the runner-up, of {count} outputs"


def _by_sample(result: Any, batch: int, source: str) -> Float[Tensor, "batch outputs"]:
    values, _ = _first_answer("unwrap", result) or (result, None)
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise TypeError(
            f"{source} returned {getattr(values, 'dtype', type(values).__name__)}, not a tensor of real "
            "numbers. Pass output= a function that picks one number a sample, such as lambda out: out[0][:, 3]."
        )
    # squeeze() takes the batch axis from a single sample.
    if values.shape[:1] != (batch,) and not (batch == 1 and values.ndim <= 1):
        raise ValueError(
            f"{source} must return one row for each sample: expected shape ({batch}, ...), received "
            f"{tuple(values.shape)}. Axis 0 of the inputs must be a batch of independent samples."
        )
    return values.reshape(batch, -1)
