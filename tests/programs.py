"""Python programs, each run in a process of its own."""

import io
import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]

# Importing these anew would take longer than most of the programs. gbias is not among them.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo", "matplotlib.figure", "scipy.optimize"])


def run_in_process(path, arguments, folder, is_example):
    os.chdir(folder)
    sys.argv = [str(path), *map(str, arguments)]
    sys.path.insert(0, str(path.parent))
    figures, save = {}, Figure.savefig

    def save_and_keep(figure, file, **options):
        save(figure, file, **options)
        figure.canvas.manager = None  # Or its copy would open a window of pyplot's.
        figures[Path(file).name] = figure

    Figure.savefig = save_and_keep
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        if is_example:
            result = runpy.run_path(str(path))["main"]()
        else:
            runpy.run_path(str(path), run_name="__main__")
            result = output.getvalue()
    return result, errors.getvalue(), figures


def run_program(script, *arguments, may_warn=False, folder=ROOT, is_example=False):
    """What it printed, or what an example's main returned, and the pictures that it saved, by their files."""
    with ProcessPoolExecutor(1, PROCESSES) as process:
        job = process.submit(run_in_process, ROOT / script, arguments, folder, is_example)
        result, errors, figures = job.result()
    assert may_warn or "GbiasWarning" not in errors, errors
    assert not is_example or "\r" not in errors, "A progress bar was written to a log."
    return result, figures


def output_of(script, *arguments, **options):
    return run_program(script, *arguments, **options)[0]


def run_example(command, *arguments, may_warn=False):
    name, *experiment = command.split()
    return run_program(f"examples/{name}.py", *experiment, *arguments, may_warn=may_warn, is_example=True)


def quick_run(command, folder, may_warn=False):
    """What an example's main returned, and its one picture."""
    found, pictures = run_example(command, "--quick", "--out", folder, may_warn=may_warn)
    ((name, picture),) = pictures.items()
    assert [path.name for path in folder.glob("*.png")] == [name]
    return found, picture


def curves(axes):
    """The heights of each line, by its label."""
    return {line.get_label(): np.asarray(line.get_ydata(), dtype=float) for line in axes.lines}


def results_of_ranks(module, size, folder):
    """Runs `python -m module RANK SIZE FOLDER` for each rank, which writes RANK.pickle there."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    commands = [[sys.executable, "-m", module, str(rank), str(size), folder] for rank in range(size)]
    processes = [subprocess.Popen(command, cwd=ROOT, env=os.environ | loopback) for command in commands]
    try:
        assert [process.wait(240) for process in processes] == [0] * size
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(size)]
