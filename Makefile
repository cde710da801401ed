PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# By file, because the tests of one file share a federation. Those mostly wait, so three workers
# suit two cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: install demo lint test test-fast monitoring-tools bytecode

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedicd demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where this fails, the tests that need the programs skip and say how to install them.
monitoring-tools:
	-sh tests/telemetry/install.sh

# Tests start hundreds of processes, each of which would compile the package again where Python is
# told to write no bytecode.
bytecode: install
	$(BIN)/python -m compileall -q custom

test: lint monitoring-tools bytecode
	$(PYTEST)

test-fast: install
	$(PYTEST) -m 'not federation and not slow'
