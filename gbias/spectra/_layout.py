"""Which irrep each column of a spectrum's values belongs to."""

from collections.abc import Sequence

import numpy as np

from gbias.common import Constant
from gbias.spaces import Blocks


class Layout:
    """Columns follow the blocks' singular values, stack after stack, each flattened from (values, irreps).

    A column stands for `weights` equal values of the orbit matrix: d_ρ, or 2 d_ρ with its conjugate irrep.
    `columns` and `owners` pair every column with each irrep that it serves. `keys` names each column alike in
    the layouts of any number of channels. The blocks hold the rows of `outputs` tensors.
    """

    def __init__(self, blocks: Sequence[Blocks], outputs: int) -> None:
        counts = [min(part.values.shape[-2:]) for part in blocks]
        lengths = [count * len(part.irreps) for part, count in zip(blocks, counts, strict=True)]
        irreps = np.concatenate(
            [np.tile(part.irreps, count) for part, count in zip(blocks, counts, strict=True)]
        )
        twins = np.concatenate(
            [
                np.full(length, -1) if part.twins is None else np.resize(part.twins, length)
                for part, length in zip(blocks, lengths, strict=True)
            ]
        )
        dims = np.repeat([part.values.shape[-2] / outputs for part in blocks], lengths)
        paired = np.flatnonzero(twins >= 0)
        places = [np.arange(length) // len(part.irreps) for part, length in zip(blocks, lengths, strict=True)]
        self.keys = np.concatenate(places) * 2**32 + irreps
        self.dims = Constant(dims)
        self.weights = Constant(np.where(twins >= 0, 2 * dims, dims))
        self.columns = Constant(np.concatenate([np.arange(len(irreps)), paired]))
        self.owners = Constant(np.concatenate([irreps, twins[paired]]))
