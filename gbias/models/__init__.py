"""The only code that runs a user's model."""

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
from gbias.models._depth import cannot_count, find_layers
from gbias.models._gradient import Jacobian, Target, check_no_batch_statistics, mixes_samples
from gbias.models._hooked import hooked, replacing
from gbias.models._inputs import Call
from gbias.models._isolation import keeping_streams, restoring
from gbias.models._layouts import ASSUMED
from gbias.models._loss import check_loss, mean_loss
from gbias.models._options import Names, Options, by_name
from gbias.models._output import OutputChoice, select_output
from gbias.models._precision import Precision
from gbias.models._ranks import Key, Shards, gather_once, process_group
from gbias.models._references import uncompiled, weights_of
from gbias.models._replica import Replica
from gbias.models._runner import Runner
from gbias.models._samples import POSITIONS, Owners, Samples, check_size, padded
from gbias.models._shuffle import check_can_shuffle
from gbias.models._sites import Layer, Output, Visit
from gbias.models._space import cannot_read, known_action
from gbias.models._subject import Model, Subject, names_weight
from gbias.models._trace import Tap, Trace
from gbias.models._trees import Leaf, Path, copied, is_keyed, leaves, replace_leaves
