#!/usr/bin/env bash
# Builds the wheel from the sdist, and tests it outside the checkout, under numpy 2 and without escnn or lie_learn.
# Usage, from the root of the checkout: tests/wheel/check.sh PYTHON_WITH_BUILD
set -euo pipefail
python=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export OMP_NUM_THREADS=1

"$python" -m build --quiet --outdir "$scratch/dist"
"$python" tests/wheel/contents.py "$scratch"/dist/*.whl "$scratch"/dist/*.tar.gz
"$python" -m venv "$scratch/venv"
torch=$(grep '^torch==' requirements/dev.txt)
cp -r tests pyproject.toml requirements/wheel.txt "$scratch"
cd "$scratch"
PATH=$scratch/venv/bin:$PATH

# Before the tests' own requirements, which could hide one that the wheel fails to declare.
pip install --quiet --no-compile "$(echo dist/*.whl)[e3nn]" "$torch" "numpy>=2"
python tests/wheel/main_job.py

pip install --quiet --no-compile -r wheel.txt
python -c 'import numpy; from importlib.util import find_spec
assert numpy.__version__ >= "2" and not find_spec("escnn") and not find_spec("lie_learn")'
python -m pytest -q -n 2 \
    tests/{groups,fourier,spaces,spectra,report} \
    tests/analysis/test_{analyze,layers}.py tests/models/test_inputs.py tests/training/test_attach.py \
    tests/properties/test_laws.py \
    tests/runs/test_export.py \
    tests/linear/test_{networks,compress}.py \
    tests/tn/test_network.py \
    tests/plugins/test_e3nn*.py \
    tests/third_party/test_plugin.py
