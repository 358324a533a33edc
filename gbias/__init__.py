"""Which irreducible representations does a model use, and at what rank?"""

import lazy_loader as _lazy_loader

from gbias import _moved

__version__ = "0.1.0"

_moved.keep_models_loading()

# The names of __init__.pyi load on first use, so that `gbias --help` does not wait for torch.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
