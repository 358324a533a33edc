import warnings
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if find_spec("escnn"):
    from escnn.group import _numerical

    # Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses.
    _numerical.randomized_svd = None


def pytest_ignore_collect(collection_path):
    """The search for doctests would import every helper, and second_device.py changes torch for good."""
    return True if collection_path.suffix == ".py" and not collection_path.name.startswith("test_") else None


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_unexpected_warning_of_a_probe(monkeypatch):
    """A probe only shows a warning that a filter has made an error, so that training goes on."""
    shown, show = [], warnings.showwarning

    def record(message, category, *place):
        shown.extend([message] if category.__name__ == "GbiasWarning" else [])
        show(message, category, *place)

    monkeypatch.setattr(warnings, "showwarning", record)
    yield
    assert not shown
