"""What was pickled with the first release. tests/data/README.md says how it was made."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gbias
from tests.reference import assert_close

FILE = Path(__file__).with_name("data") / "pickles-1.pickle.gz"
STORED = pickle.loads(gzip.decompress(FILE.read_bytes()))


@pytest.mark.parametrize("name", STORED["models"])
def test_a_model_computes_and_is_analysed_as_it_was(name):
    model, x, y, norm = STORED["models"][name]
    assert_close(model(x), y)
    assert_close(gbias.analyze(model, x, "D4" if name == "attached" else None, output=0).norm, norm)


@pytest.mark.parametrize("name", STORED["results"])
def test_a_result_has_its_figures_and_prints(name):
    result, norm, real_norm = STORED["results"][name]
    assert_close(result.spectrum.norm(result.p), norm)
    assert_close(result.real_norm, real_norm)
    assert result.group.name.split()[0] in str(result) or result.space.name in str(result)


def test_runs_ablations_transformations_and_coefficients_load():
    assert torch.equal(STORED["run"][0].norm, STORED["results"]["record"][1])
    assert isinstance(STORED["ablation"], gbias.Ablation)
    assert_close(STORED["transformation"](STORED["models"]["tn.Network"][1]), STORED["moved"])
    assert_close(gbias.fourier.inverse(STORED["coefficients"]), STORED["signal"])


@pytest.mark.slow
def test_a_program_that_has_not_imported_gbias_can_load_them():
    program = "import gzip, pickle, sys; print(len(pickle.load(gzip.open(sys.argv[1]))['models']))"
    result = subprocess.run([sys.executable, "-c", program, FILE], capture_output=True, text=True, check=True)
    assert int(result.stdout) == len(STORED["models"])
