import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if b"```python" in page.read_bytes()]


def output_of(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert "GbiasWarning" not in result.stderr
    return result.stdout


def test_the_demo_shows_the_spectrum_narrow(tmp_path):
    output = output_of("examples/demo.py", "--steps", "100", "--figure", tmp_path / "demo.png")
    figures = re.findall(r"accuracy ([\d.]+)%, effective rank (\d+) -> (\d+)", output)
    (accuracy, before, after), (_, _, mlp_after) = ([float(figure) for figure in row] for row in figures)
    assert accuracy > 90
    assert after < min(before, mlp_after)
    assert imread(tmp_path / "demo.png").std() > 0


def test_the_e3nn_example_settles_on_one_vector():
    ranks = re.findall(r"effective rank ([\d.]+)\n", output_of("examples/e3nn_attach.py"))
    assert float(ranks[0]) > 10
    assert float(ranks[-1]) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("page", [page.relative_to(ROOT).as_posix() for page in PAGES_WITH_CODE])
def test_the_manuals_snippets_run(page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert output_of("-c", "\n".join(snippets))
