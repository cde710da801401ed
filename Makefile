PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# By file, because the tests of one file share a federation. Those mostly wait, so four workers
# suit two cores.
WORKERS ?= 4
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder
FAST := -m 'not (federation or slow or long)'
LOWEST := runs/lowest

.PHONY: install demo lint test test-fast test-long test-lowest monitoring-tools bytecode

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
# told to write no bytecode. A first training compiles the loops, which they would all do at once.
bytecode: install
	$(BIN)/python -m compileall -q custom
	folder=$$(mktemp -d) && trap 'rm -r $$folder' EXIT && export XDG_CACHE_HOME=$$folder/cache && \
		$(BIN)/fedicd data sample --out $$folder/notes >/dev/null && \
		$(BIN)/fedicd train $$folder/notes/norte.jsonl --set rounds=1 --out $$folder/run >/dev/null

test: lint monitoring-tools bytecode
	$(PYTEST)

test-fast: install
	$(PYTEST) $(FAST)

test-long: monitoring-tools bytecode
	$(PYTEST) -m long

# Every dependency at the lower bound that pyproject.toml gives it, in an environment of its own.
# After the fast tests come whole jobs, with DP and tuning, and a pipeline over real NVFlare.
test-lowest: BIN := $(LOWEST)/bin
test-lowest: export PYTHONDONTWRITEBYTECODE :=
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python .ci/lowest_versions.py > $(LOWEST)/constraints.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(LOWEST)/constraints.txt \
		--editable '.[dev]'
	$(PYTEST) $(FAST)
	$(PYTEST) -m '(federation or slow) and not long' -k 'released or real_nvflare'
