import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run(program):
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_a_plugin_is_loaded_only_when_its_library_turns_up():
    loaded = run("""
        import sys, torch, gbias
        names = {"escnn", "e3nn", "lie_learn", "gbias_escnn", "gbias_e3nn"}
        print(gbias.analyze(torch.nn.Linear(4, 1), torch.ones(2, 4), gbias.groups.cyclic(4)), file=sys.stderr)
        print(sorted(names & set(sys.modules)))
        from e3nn import o3
        gbias.as_space(o3.Irreps("1o"))
        print(sorted(names & set(sys.modules)))
    """)
    assert loaded.splitlines() == ["[]", "['e3nn', 'gbias_e3nn']"]


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (["--help"], "numpy torch"),
        (["group", "D4"], "gbias.fourier gbias.spaces gbias.analysis scipy"),
        (["show", str(ROOT / "tests/data/format-1.gbias")], "gbias.report gbias.training gbias.linear scipy"),
    ],
)
def test_a_command_leaves_out_the_packages_of_the_others(words, unused):
    printed = run(f"""
        import atexit, sys
        from gbias.cli import main
        atexit.register(lambda: print(sys.modules.keys() & {unused.split()}))
        sys.exit(main({words}))
    """)
    assert printed.splitlines()[-1] == "set()"


def test_no_global_state_is_touched():
    unchanged = run("""
        import pickle, random, numpy, torch
        def state():
            streams = random.getstate(), numpy.random.get_state(), torch.get_rng_state().tolist()
            return pickle.dumps((streams, torch.get_default_dtype(), torch.get_num_threads()))
        model = torch.nn.Linear(8, 1)
        before = state()
        import gbias
        str(gbias.analyze(model, torch.ones(2, 8), gbias.groups.quaternion()))
        print(state() == before)
    """)
    assert unchanged == "True"


def test_make_names_the_python_to_use(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 13, 0)")
    command = ["make", "-C", ROOT, "demo", f"PYTHON={sys.executable}", f"VENV={tmp_path / 'venv'}"]
    result = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(tmp_path)}
    )
    assert result.returncode != 0
    assert "Use Python 3.10, 3.11 or 3.12" in result.stderr
    assert not (tmp_path / "venv").exists()
