PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# torch needs 3.10, and lie_learn and numpy 1, which escnn needs, have no wheels after 3.12.
define CHECK_PYTHON
import sys
if not (3, 10) <= sys.version_info[:2] <= (3, 12):
    sys.exit("This is Python %d.%d, for which torch or lie_learn (needed by escnn) has no wheel. "
             "Use Python 3.10, 3.11 or 3.12, as in: make demo PYTHON=python3.12" % sys.version_info[:2])
endef
export CHECK_PYTHON

.PHONY: demo test browser-test lint bench clean

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -q

# Needs chromium on PATH.
browser-test: $(READY)
	$(BIN)/python -m pytest -q tests/browser/test_page.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without these, glibc returns each large array to the system, and page faults triple the time of the plain FFT.
bench: export MALLOC_TRIM_THRESHOLD_ = 1073741824
bench: export MALLOC_MMAP_THRESHOLD_ = 33554432
bench: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/linear.py
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/hooks.py
	$(BIN)/python benchmarks/tn.py

clean:
	rm -rf .venv demo.png demo.html figures

$(READY): pyproject.toml requirements/dev.txt requirements/no-deps.txt
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --prefer-binary -r requirements/dev.txt -e .
	$(BIN)/python -m pip install --no-deps -r requirements/no-deps.txt
	touch $@
