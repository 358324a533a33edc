import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN = "plugins/gbias_toy/__init__.py"
CLOCKWORK = "tests/third_party/clockwork/src/gbias_clockwork.py"
PROJECT = {
    "gbias/__init__.py": "from gbias import _moved, low\n__all__ = ['low']",
    "gbias/_moved.py": "",
    "gbias/low/__init__.py": "from gbias.low._a import Shown, shared\n__all__ = ['Shown']\n_kept = 1",
    "gbias/low/_a.py": "from gbias.low._b import _own",
    "gbias/low/_b.py": "if TYPE_CHECKING:\n    from gbias.low._a import Shown",
    "gbias/high.py": "from gbias.low import Shown, shared\nShown._attribute",
    PLUGIN: "from gbias import low\nfrom gbias_toy._part import _own\nlow.Shown(0).attribute",
    "plugins/gbias_toy/_part.py": "",
}


def check(folder, changes):
    for name, text in (PROJECT | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, Path(__file__).with_name("check.py")]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_tidy_project_passes(tmp_path):
    result = check(tmp_path, {})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("gbias/high.py", "from gbias.low._a import Shown", "high.py:1: gbias.low._a.Shown is private"),
        ("gbias/high.py", "from .low import _kept", "gbias.low._kept is private"),
        ("gbias/high.py", "def f():\n    import gbias.low._a", "high.py:2: gbias.low._a is private"),
        ("gbias/high.py", "from gbias import low as base\nbase._kept", "gbias.low._kept is private"),
        ("gbias/__init__.py", "from gbias.low import _kept", "gbias.low._kept is private"),
        (PLUGIN, "from gbias.low import _a", "gbias.low._a is private"),
        (PLUGIN, "def f(module):\n    return module._modules", "_modules is a private attribute"),
        ("plugins/gbias_other.py", "from gbias_toy import _part", "gbias_toy._part is private"),
        (PLUGIN, "from gbias.low import shared", "gbias.low.shared is in no __all__"),
        (PLUGIN, "from gbias import low\nlow.shared()", "gbias.low.shared is in no __all__"),
        (CLOCKWORK, "import gbias\ngbias.high.Shown", "gbias.high.Shown is in no __all__"),
        ("gbias/low/_b.py", "def f():\n    from gbias.low._a import Shown", "cycle"),
        ("gbias/low/_b.py", "from gbias.low import Shown", "cycle"),
        ("plugins/gbias_toy/_part.py", "from gbias_toy import name", "cycle"),
    ],
)
def test_each_rule_fails_on_a_bad_import(tmp_path, file, text, message):
    result = check(tmp_path, {file: text})
    assert result.returncode == 1
    assert message in result.stderr
