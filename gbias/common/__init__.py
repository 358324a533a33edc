"""What every package needs: argument checks, tensors and HTML."""

from importlib import import_module
from typing import TYPE_CHECKING

from gbias.common._checks import (
    GbiasWarning,
    name_samples,
    one_of,
    plain_name,
    positive_number,
    real_number,
    truth_value,
    whole_number,
)
from gbias.common._deferred import import_on_use
from gbias.common._display import html_lines, html_table
from gbias.common._tensors import (
    Constant,
    Selection,
    as_array,
    as_tensor,
    check_not_empty,
    full_precision,
    to_working_dtype,
    with_exact_products,
)

if TYPE_CHECKING:
    from gbias.common import _torch as torch_internals
    from gbias.common._types import ArrayLike, Device
else:

    def __getattr__(name: str) -> object:
        """These import torch. So gbias.groups writes `common.ArrayLike`, in annotations that are postponed."""
        if name == "torch_internals":
            return globals().setdefault(name, import_module("gbias.common._torch"))
        if name in ("ArrayLike", "Device"):
            return getattr(import_module("gbias.common._types"), name)
        raise AttributeError(f"module 'gbias.common' has no attribute {name!r}")
