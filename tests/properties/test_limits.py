import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gbias
from gbias import groups, linear, spaces, tn
from tests.properties.huge_requests import REQUESTS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    result = subprocess.run(
        [sys.executable, "-m", "tests.properties.huge_requests"],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=tmp_path_factory.mktemp("limits"),
        env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])},
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_huge_request_is_refused_before_it_allocates_and_gets_a_remedy(outcomes, name):
    cause, remedy = "limit|at most|up to|1 to", "Use|Take|Pass|Make|For signals|gbias.spectrum"
    assert re.fullmatch(rf"ValueError: .*({cause}).*\. ({remedy}) .*", outcomes[name])


def test_the_limits_are_reached():
    assert groups.cyclic(2**26).order == groups.from_name("C2^26").order == 2**26
    assert groups.so3(128).grid_shape == (258, 258, 258)
    assert spaces.sphere(128, grid_shape=(721, 1440)).grid_shape == (721, 1440)
    assert len(linear.GCNN("C2", depth=1000).weights) == 1000
    assert tn.Node("p4m", patch=28, templates=512).templates.shape == (512, 1, 28, 28)


def test_a_count_beyond_what_exists_means_all():
    assert (
        gbias.invariance_error(lambda x: x.amax(1), torch.randn(3, 8), groups.dihedral(4), elements=10**9) == 0
    )
