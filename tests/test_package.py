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


RUN = str(ROOT / "tests/data/format-1.gbias")
GROUPS = "C1 Z12 D4 D5 S3 S8 A3 A4 A6 Q8 C28xC28xD4 C2^20 Q8xA5xS4 SO2 O2 SO3 O3 SU2 p4m E8"
LIBRARIES = "numpy torch torch._dynamo scipy scipy.stats sympy matplotlib plotly pandas sklearn einops"
PACKAGES = "groups fourier spaces analysis report training linear tn"
OF_RUNS = "numpy torch gbias.groups gbias.fourier gbias.spaces gbias.analysis"


@pytest.mark.parametrize(
    ("commands", "used"),
    [
        ([["--help"]], ""),
        ([["group", name] for name in GROUPS.split()], "numpy gbias.groups"),
        ([["show", RUN]], OF_RUNS),
        ([["compare", RUN, RUN]], OF_RUNS),
    ],
    ids=["help", "group", "show", "compare"],
)
def test_a_command_imports_only_what_it_uses(commands, used):
    watched = [*LIBRARIES.split(), *(f"gbias.{name}" for name in PACKAGES.split())]
    printed = run(f"""
        import atexit, sys
        from gbias.cli import main
        atexit.register(lambda: print("imported", *sys.modules.keys() & {watched}))
        for words in {commands}:
            assert main(words) == (words[-1] in ("p4m", "E8"))
    """)
    assert set(printed.splitlines()[-1].split()) == {"imported", *used.split()}


def test_threads_may_be_the_first_to_need_torch():
    run("""
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from gbias import groups
        calls = [groups.cyclic(3).table, groups.so3(1).grid, groups.su2(1).grid, groups.o2(1).grid] * 2
        assert "torch" not in sys.modules
        results = list(ThreadPoolExecutor(len(calls)).map(lambda call: call(), calls))
        import torch
        assert all(map(torch.is_tensor, results))
    """)


def test_compile_traces_a_first_use_of_torch_in_one_graph_and_once():
    run("""
        from gbias import groups
        from gbias.common import as_tensor
        import torch
        G, x = groups.so3(1), torch.ones(3, dtype=torch.float64)
        def turn(x):
            return G.identity @ G._from_angles(*as_tensor(x, "x").unbind())
        compiled = torch.compile(turn, backend="eager", fullgraph=True)
        first = compiled(x)
        assert torch.equal(first, turn(x))
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(x)
    """)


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
