"""Models that were saved whole with each release. tests/data/README.md says how they were made."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import gbias
from tests.reference import assert_close

FILES = sorted(Path(__file__).with_name("data").glob("pickles-*.pickle.gz"))


class WithoutResults(pickle.Unpickler):
    """The first file also holds results, which are not stored data."""

    def find_class(self, module, name):
        is_result = module.startswith(("gbias.probe._analysis", "gbias.probe._runs", "gbias.interventions"))
        return type(name, (list,), {}) if is_result else super().find_class(module, name)


MODELS = {}
for path in FILES:
    with gzip.open(path) as file:
        MODELS |= {(path.name[8], name): each for name, each in WithoutResults(file).load()["models"].items()}


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_a_model_computes_and_is_analysed_as_it_was(release, name):
    model, x, y, norm = MODELS[release, name]
    assert_close(model(x), y)
    assert_close(gbias.analyze(model, x, "D4" if name == "attached" else None, output=0).norm, norm)


@pytest.mark.slow
@pytest.mark.parametrize("name", [b"gbias.probe._attach\n_Hook", b"gbias.groups._dihedral\nDihedral"])
def test_a_program_that_has_not_imported_gbias_finds_the_classes_that_moved(name):
    program = "import pickle, sys; assert isinstance(pickle.load(sys.stdin.buffer), type)"
    subprocess.run([sys.executable, "-c", program], input=b"c" + name + b"\n.", check=True)
