PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PORT ?= 9092
BENCHMARKS := $(addprefix bench-,write import streams scale reading paths http speculation sandbox prefetch reconcile journal)
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests start thousands of processes, which may be set to keep no bytecode of their own.
PACKAGES := assurance cli ledger ledgerd projections reconciliation speculation
# The core's tests, which together take under a minute.
QUICK := $(patsubst %,tests/%.py, \
	$(addprefix ledger/test_,form format lifecycle locks merkle python_api refusals results retries time) \
	assurance/test_simulation cli/test_help projections/test_audit reconciliation/test_statements \
	speculation/test_patches)

.PHONY: install demo check test lint mutate kafka bench $(BENCHMARKS)

install: $(VENV)/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "specledger needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-core: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/installed-core

demo: $(VENV)/installed-core
	@$(BIN)/specledger demo

check: lint
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not server' $(QUICK)

test: install
	$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutate: install
	$(BIN)/python dev/mutate.py

kafka:
	$(PYTHON) dev/broker.py $(PORT)

bench: $(BENCHMARKS)

bench-write: SCRIPT = write_rate.py
bench-import: SCRIPT = import_rate.py $(HISTORY)
bench-streams: SCRIPT = stream_rate.py
bench-scale: SCRIPT = write_scale.py $(KEEP)
bench-reading: SCRIPT = reading_scale.py $(KEEP)
bench-paths: SCRIPT = every_path.py
bench-http: SCRIPT = http_rate.py $(COMMANDS)
bench-speculation: SCRIPT = speculation_gain.py $(PLOT)
bench-sandbox: SCRIPT = sandbox_speed.py $(KEEP)
bench-prefetch: SCRIPT = prefetch_gain.py $(RUNS)
bench-reconcile: SCRIPT = reconcile_rate.py
bench-journal: SCRIPT = journal_nights.py

$(BENCHMARKS): install
	PYTHONPATH=dev $(BIN)/python benchmarks/$(SCRIPT)
