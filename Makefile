PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PEERS := .venv-peers
OLDEST ?= .venv-oldest
NEWEST ?= .venv-newest
NEWEST_PYTHON ?= python3.15
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# torch needs 3.10, and lie_learn and numpy 1, which escnn needs, have no wheels after 3.12.
define CHECK_PYTHON
import sys
if not (3, 10) <= sys.version_info[:2] <= (3, 12):
    sys.exit("This is Python %d.%d, for which torch or lie_learn (needed by escnn) has no wheel. "
             "Use Python 3.10, 3.11 or 3.12, as in: make demo PYTHON=python3.12" % sys.version_info[:2])
endef
export CHECK_PYTHON

.PHONY: demo test quick oldest-test newest-test browser-test wheel-test site api lint bench clean

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(PYTEST)

quick: $(READY)
	$(PYTEST) -m "not slow"

# The tests on the oldest torch that pyproject.toml declares. On Linux that is a download of several GB.
oldest-test: $(OLDEST)/.ready
	OMP_NUM_THREADS=1 $(OLDEST)/bin/python -m pytest -q -n 2 --dist worksteal

# The newest torch on the newest Python that it supports, upgraded each time. torch's private names may have moved.
NEWEST_PYTEST = OMP_NUM_THREADS=1 $(NEWEST)/bin/python -m pytest -q -p tests.without_libraries
newest-test:
	test -d $(NEWEST) || $(NEWEST_PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --upgrade --prefer-binary -r requirements/newest.txt -e .
	$(NEWEST)/bin/python -c "import sys, torch; print('torch', torch.__version__, 'on Python', sys.version)"
	$(NEWEST_PYTEST) tests/models tests/training
	$(NEWEST_PYTEST) -m "not slow" $(addprefix --ignore tests/,models training api imports)

# Needs chromium and firefox-esr on PATH.
browser-test: $(READY)
	$(BIN)/python -m pytest -q tests/browser

# Tests the wheel in a temporary environment of its own.
wheel-test: $(READY)
	tests/wheel/check.sh $(BIN)/python

site api: $(READY)
	$(BIN)/python -m mkdocs build
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tests/imports/check.py

# Takes about 20 minutes. For some of the tables: make bench TABLES="spectra lie"
bench: $(READY) $(PEERS)/.ready
	$(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python $(TABLES)

clean:
	rm -rf .venv .venv-peers .venv-oldest .venv-newest build demo.png demo.html figures

$(READY): pyproject.toml requirements/dev.txt requirements/no-deps.txt
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --prefer-binary -r requirements/dev.txt -e .
	$(BIN)/python -m pip install --no-deps -r requirements/no-deps.txt
	touch $@

$(OLDEST)/.ready: pyproject.toml requirements/dev.txt requirements/no-deps.txt
	$(PYTHON) -m venv $(OLDEST)
	sed 's/^torch==.*/torch==2.6.0/' requirements/dev.txt > $(OLDEST)/requirements.txt
	$(OLDEST)/bin/python -m pip install --prefer-binary -r $(OLDEST)/requirements.txt -e .
	$(OLDEST)/bin/python -m pip install --no-deps -r requirements/no-deps.txt
	touch $@

# torch-harmonics 0.9.3 asks for torch 2.14, but runs beside 2.13, which its earlier versions do not.
$(PEERS)/.ready: pyproject.toml requirements/peers.txt
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --prefer-binary -r requirements/peers.txt -e .
	$(PEERS)/bin/python -m pip install --no-deps torch-harmonics==0.9.3
	touch $@
