"""The paper's networks: built, trained to their limit, and certified."""

from gbias.linear._abelian import data_tensor, initial_gap
from gbias.linear._certify import Certificate, certify
from gbias.linear._compress import Compression, compress
from gbias.linear._fully_connected import FullyConnected
from gbias.linear._gcnn import CNN, GCNN
from gbias.linear._history import History
from gbias.linear._solve import Solution, StationaryPoint, solve
from gbias.linear._train import train
from gbias.linear._uncertainty import Uncertainty, uncertainty

__all__ = [
    "CNN",
    "GCNN",
    "Certificate",
    "Compression",
    "FullyConnected",
    "History",
    "Solution",
    "StationaryPoint",
    "Uncertainty",
    "certify",
    "compress",
    "data_tensor",
    "initial_gap",
    "solve",
    "train",
    "uncertainty",
]
