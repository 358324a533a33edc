"""The arguments of a model's call, of which the first is the one to differentiate by."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gbias._tensors import as_tensor
from gbias.plugin import _first_answer, _plugins_for
from gbias.spectra._measure import check_not_empty


class Call:
    """`inputs` is the first argument as a plain tensor, and `feature_type` its type if it came with one."""

    def __init__(self, model: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        declared = inspect.signature(model.forward).parameters if kwargs else {}
        self._model = model
        self._keywords = list(dict.fromkeys([*(name for name in declared if name in kwargs), *kwargs]))
        self._first, *self._others = (*args, *(kwargs[name] for name in self._keywords))
        weight = next((weight for weight in model.parameters() if weight.is_floating_point()), None)
        self.inputs, self.feature_type = _read_inputs(self._first, weight)

    def run(self, x: Tensor) -> Any:
        """With x for the inputs. The model gets copies of all tensors, since it may write to its arguments."""
        first = x.clone()
        if self.feature_type is not None:
            first = _plugins_for([self._first])[0].wrap(first, self.feature_type)
        values = [
            first,
            *(value.detach().clone() if isinstance(value, Tensor) else value for value in self._others),
        ]
        positional = len(values) - len(self._keywords)
        return self._model(*values[:positional], **dict(zip(self._keywords, values[positional:], strict=True)))


def _read_inputs(inputs: Any, weight: Tensor | None) -> tuple[Tensor, Any]:
    """An array takes the weights' dtype and device."""
    if isinstance(inputs, Mapping | tuple):
        raise TypeError(
            f"inputs must be one tensor whose axis 0 is the batch, received {type(inputs).__name__}. Leave out "
            "the labels, or wrap the model in a module that takes the tensor and supplies the rest."
        )
    tensor, feature_type = _first_answer("unwrap", inputs) or (as_tensor(inputs, "inputs"), None)
    if feature_type is None and tensor is not inputs and weight is not None and not tensor.is_complex():
        tensor = tensor.to(weight.device, weight.dtype)
    if not tensor.is_floating_point():
        raise TypeError(f"inputs must be real floating point, received {tensor.dtype}. Convert with .float().")
    check_not_empty(tensor, "inputs")
    if tensor.ndim < 2:
        raise ValueError(
            f"Expected inputs of shape (batch, ...), received {tuple(tensor.shape)}. Pass x[None]."
        )
    return tensor, feature_type
