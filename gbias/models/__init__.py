"""The only code that runs a user's model.

A `Runner` holds the model and the `Options` of one call, and hands each batch to some work on a `Replica`, the
model's copy. The work reads the batch as a `Call`, and runs it: plainly, or as a `Trace` for gradients.
"""

from gbias.models._arguments import (
    Arguments,
    Batch,
    check_some,
    fixed_batches,
    is_many_batches,
    map_batches,
    signature_of,
)
from gbias.models._copy import copy_model
from gbias.models._declared import Declared
from gbias.models._depth import cannot_count, weighted_layers
from gbias.models._gradient import Jacobian, Target
from gbias.models._hooked import hooked, replacing
from gbias.models._inputs import Call
from gbias.models._isolation import isolated, keeping_streams, switched
from gbias.models._layouts import ASSUMED, plain_channels
from gbias.models._loss import Losses
from gbias.models._options import Names, Options, by_name
from gbias.models._output import OutputChoice, select_output
from gbias.models._precision import Precision, with_rounded_constants
from gbias.models._ranks import Key, Shards, gather_once, process_group
from gbias.models._replica import Replica
from gbias.models._rows import Rows, find_rows, with_bit
from gbias.models._runner import Control, Model, Runner, names_weight
from gbias.models._samples import EDGE_VECTORS, POSITIONS, Owners, Samples, check_size, padded
from gbias.models._shared import is_users
from gbias.models._sites import Layer, Output, Place, Visit, uncompiled_name
from gbias.models._space import cannot_read, known_action
from gbias.models._submodules import uncompiled, weights_of
from gbias.models._trace import Tap, Trace
from gbias.models._trees import Leaf, Path, copied, is_keyed, leaves, replace_leaves
from gbias.models._trial import FirstPass, Observed, mixes_samples
