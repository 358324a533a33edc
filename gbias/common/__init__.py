"""What every package needs. The names of __init__.pyi load on first use, since some of them import torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
