"""What every package needs: argument checks, tensors and HTML."""

from gbias.common import _torch as torch_internals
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
from gbias.common._display import html_lines, html_table
from gbias.common._tensors import (
    ArrayLike,
    Constant,
    Device,
    Selection,
    as_array,
    as_tensor,
    check_not_empty,
    full_precision,
    to_working_dtype,
    with_exact_products,
)
