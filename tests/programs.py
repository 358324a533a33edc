"""Python programs, each run in a process of its own."""

import io
import multiprocessing
import os
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Importing these anew would take longer than most of the programs. gbias is not among them.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo", "matplotlib.figure", "scipy.optimize"])


def run_as_main(path, arguments, folder):
    os.chdir(folder)
    sys.argv = [str(path), *map(str, arguments)]
    sys.path.insert(0, str(path.parent))
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue(), errors.getvalue()


def output_of(script, *arguments, may_warn=False, folder=ROOT):
    with ProcessPoolExecutor(1, PROCESSES) as process:
        output, errors = process.submit(run_as_main, ROOT / script, arguments, folder).result()
    assert may_warn or "GbiasWarning" not in errors, errors
    return output
