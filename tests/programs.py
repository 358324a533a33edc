"""Python programs, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def output_of(*arguments, may_warn=False, folder=ROOT):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder)
    assert result.returncode == 0, result.stderr
    assert may_warn or "GbiasWarning" not in result.stderr
    return result.stdout
