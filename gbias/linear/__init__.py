"""The paper's networks: built, trained to their limit, and certified."""

from gbias.linear._fully_connected import FullyConnected
from gbias.linear._gcnn import CNN, GCNN

__all__ = ["CNN", "GCNN", "FullyConnected"]
