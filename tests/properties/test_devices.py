"""Results follow the data's device and dtype, and never torch's defaults."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.properties.entries import ENTRIES
from tests.properties.on_device import check_all
from tests.reference import assert_close

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
needs_a_second_device = pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_DummyBackendModule"),
    reason="This torch takes no device that is written in Python.",
)


def on_the_second_device(program):
    """It is registered first, since autograd counts the devices only once."""
    program = f"from tests.properties.second_device import *\nwith Factories(): {program}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)


@needs_a_second_device
def test_every_path_runs_on_the_datas_device_and_agrees_with_the_host():
    result = on_the_second_device(
        "import tests.conftest; from tests.properties.on_device import check_all; check_all(DEVICE)"
    )
    assert result.returncode == 0, result.stdout[-80:] + result.stderr
    if torch.cuda.is_available():
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            check_all(torch.device("cuda", 0))


@needs_a_second_device
def test_the_second_device_refuses_the_hosts_tensors():
    assert "two devices" in on_the_second_device("torch.ones(2, device=DEVICE) + torch.ones(2)").stderr


@pytest.fixture
def double_by_default():
    yield lambda: torch.set_default_dtype(torch.float64)
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ENTRIES)
def test_torchs_default_device_and_dtype_change_nothing(name, double_by_default):
    entry = ENTRIES[name]
    expected = list(map(torch.as_tensor, entry(entry.data.float())))
    double_by_default()
    with torch.device("meta"):
        actual = entry(entry.data.float())
    for found, right in zip(actual, expected, strict=True):
        assert not torch.is_tensor(found) or found.dtype == right.dtype
        assert_close(torch.as_tensor(found) * 1.0, right * 1.0, 1e-5)
