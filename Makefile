PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup catalogs demo test test-fast test-journeys test-long test-install lint docs bench

setup: .venv/.ready

.venv/.ready: pyproject.toml uv.lock
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv sync --quiet --locked --compile-bytecode --python $(BIN)/python
	touch $@

demo: setup
	$(BIN)/finalsay demo

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4

test-fast: setup
	$(BIN)/pytest -n auto --maxprocesses 4 -p tests.support.fast -rfE --ignore tests/journeys

# The manual's own steps, and the real server and command line on both databases.
test-journeys: setup
	$(BIN)/pytest -n auto --maxprocesses 4 tests/journeys tests/app tests/cli

test-long: setup
	$(BIN)/pytest -m long

test-install: setup
	$(BIN)/pytest -m install

# Update the bundled PO files from the source, and list missing translations.
catalogs: setup
	$(BIN)/python -m finalsay.i18n

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerate the manual's tables of commands, settings, errors and client methods.
docs: setup
	$(BIN)/python -m tests.support.reference

# The libraries that the benchmarks compare against are installed apart. KServe needs an older Python.
PEER_PYTHON ?= 3.12
PEERS := .venv-peers/bin/python

$(PEERS): | setup
	$(BIN)/uv venv --quiet --python $(PEER_PYTHON) .venv-peers
	$(BIN)/uv pip install --quiet --python $(PEERS) kserve xgboost-cpu fairlearn pyarrow

bench: setup $(PEERS)
	$(BIN)/python -m tests.benchmarks.serving --peer $(PEERS)
	$(BIN)/python -m tests.benchmarks.factors
	$(BIN)/python -m tests.benchmarks.scale --store postgresql
	$(BIN)/python -m tests.benchmarks.importing
	$(BIN)/python -m tests.benchmarks.commands
	$(BIN)/python -m tests.benchmarks.features
	$(BIN)/python -m tests.benchmarks.audits --fairlearn $(PEERS)
	taskset -c 0 $(BIN)/python -m tests.benchmarks.lasso ../shared/data/pilot.parquet
