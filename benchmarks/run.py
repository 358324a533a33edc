"""Runs the benchmarks, each in a process of its own, and rewrites their tables in docs/performance.md."""

import argparse
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch
from table import HEADER

PAGE = Path(__file__).parents[1] / "docs/performance.md"
# Each table is a module, whose functions yield its rows.
TABLES = {
    "spectra": ["signals", "images", "large_images", "discs", "tables", "import_time"],
    "symmetric": ["s8", "s9", "s10"],
    "lie": ["set_up", "so3", "wigner", "sphere"],
    "linear": ["training_step", "solver", "against_descent", "convergence"],
    "hooks": ["analyze", "attach", "escnn_memory", "e3nn_memory"],
    "surveys": ["blocks"],
    "orbits": ["images", "points"],
    "runs": ["thousand_records"],
    "command": ["commands"],
    "tn": ["wreath_product"],
    "growth": ["samples", "channels", "records", "graph_nodes", "group_order"],
}
WITH_PEERS = {"lie"}
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "1",
    # Otherwise glibc returns each large array to the system, and page faults triple the time of a plain FFT.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def print_rows(table: str, benchmark: str) -> None:
    torch.manual_seed(0)
    print(*getattr(import_module(table), benchmark)(), sep="\n")


def measure(table: str, python: str) -> str:
    lines = [HEADER]
    print(f"\n{HEADER}", flush=True)
    for benchmark in TABLES[table]:
        command = [python, "-c", f"import run; run.print_rows({table!r}, {benchmark!r})"]
        rows = subprocess.check_output(
            command, cwd=Path(__file__).parent, env=os.environ | ENVIRONMENT, encoding="utf-8"
        )
        print(rows, end="", flush=True)
        lines.append(rows.strip())
    return "\n".join(lines)


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    return f"The machine: {names[0]}, {os.cpu_count()} cores, torch {version('torch')}."


def rewrite(name: str, text: str) -> None:
    start, page = f"<!-- measured: {name} -->\n", PAGE.read_text(encoding="utf-8")
    before, rest = page.split(start)
    PAGE.write_text(f"{before}{start}{text}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"by default all of: {', '.join(TABLES)}")
    parser.add_argument("--peers", required=True, help="the Python that has requirements/peers.txt")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}. Choose from: {', '.join(TABLES)}")
    rewrite("machine", machine())
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX has no other limit on its threads.
    for table in options.tables or TABLES:
        rewrite(
            table, measure(table, os.path.abspath(options.peers) if table in WITH_PEERS else sys.executable)
        )


if __name__ == "__main__":
    main()
