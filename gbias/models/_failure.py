"""Naming the cause when a model fails because its inputs do not fit it."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gbias.models._inputs import Call
from gbias.models._space import Arrival
from gbias.spaces import as_space


@contextmanager
def explaining_failure(
    call: Call, x: Tensor | None, dtypes: Collection[torch.dtype], arrivals: list[Arrival]
) -> Iterator[None]:
    """`dtypes` are the weights'. A failure with any other cause is the model's own, and passes unchanged."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        if not call.holds_containers:
            raise
        raise TypeError(
            f"The model failed on inputs that are a dict or a list ({error}). If it takes one tensor, pass "
            "only that. The keys of a dict are passed as keywords only if they name the parameters of forward."
        ) from error
    except (RuntimeError, AssertionError) as error:
        if arrivals:
            as_space(arrivals[0].feature_type)._bind(tuple(arrivals[0].tensor.shape), narrow=True)
        if dtypes and x is not None and x.dtype not in dtypes:
            wanted = min(map(str, dtypes))
            raise TypeError(
                f"The model failed on inputs in {x.dtype}, and its weights are in {wanted}. "
                f"Pass inputs.to({wanted})."
            ) from error
        # Without an input to differentiate by, integers may be indices, so go by what torch says.
        if dtypes and call.dtypes.isdisjoint(dtypes) and re.search("dtype|scalar type|Input type", str(error)):
            raise TypeError(
                f"The model failed on inputs in {min(map(str, call.dtypes))} ({error}). Unless they are "
                f"indices, they must be real floating point, in the weights' {min(map(str, dtypes))}."
            ) from error
        raise
