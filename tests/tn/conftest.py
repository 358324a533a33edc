import pytest
from escnn.group import _numerical


@pytest.fixture(autouse=True)
def _survive_a_cold_escnn_cache(monkeypatch):
    """Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses."""
    monkeypatch.setattr(_numerical, "randomized_svd", None)
