import math

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import real_fourier
from gbias.linear._algebra import log_schatten_norm
from gbias.linear._network import Network
from gbias.spectra import DOUBLE_PRECISION_FLOOR, spectrum


def log_norms(model: Network, beta: Float[Tensor, "... outputs channels size"]) -> tuple[Tensor, ...]:
    """The logarithms of β's Schatten and real-space norms at p = 2/depth, and of its length."""
    p, flat = 2 / model.depth, beta.flatten(0, -4)
    measured = spectrum(model._vectors.to_signal(flat), model.group)
    schatten = measured.log_norm(p)
    if beta.shape[-3] > 1:
        # A spectrum takes further signals as columns, and a model's outputs are rows.
        coordinates = model._vectors.to_fourier(flat)
        schatten = log_schatten_norm(real_fourier(model.group), coordinates, p, DOUBLE_PRECISION_FLOOR)
    length = measured.log_norm(2) - math.log(model.group._mass) / 2
    return torch.stack([schatten, measured.log_real_norm(p), length]).view(3, *beta.shape[:-3]).unbind()
