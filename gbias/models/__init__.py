"""The only code that runs a user's model."""

from gbias.models._arguments import (
    Arguments,
    fixed_batches,
    is_many_batches,
    on_device,
    signature_of,
    with_progress,
)
from gbias.models._compiled import outside_graphs
from gbias.models._declared import Declared, DeclaredPlugin
from gbias.models._depth import cannot_count, find_layers
from gbias.models._forces import may_differentiate_inside, out_of_reach
from gbias.models._forward import Forward
from gbias.models._gradient import Target, check_no_batch_statistics, mixes_samples
from gbias.models._inputs import Call
from gbias.models._isolation import isolated, untouched_streams
from gbias.models._jacobian import Jacobian
from gbias.models._layers import Layer, declared_type, select_layers
from gbias.models._modules import modules_of, weights_of
from gbias.models._options import Options
from gbias.models._output import check_output
from gbias.models._samples import POSITIONS, Owners, Samples, padded
from gbias.models._space import LayerSpaces, cannot_read, describe_module, known_action, read_space
from gbias.models._taps import NOT_CALLED, Tap
from gbias.models._trees import Leaf, Path, leaves, replace_leaves
from gbias.models._watch import read_watch
