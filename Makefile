PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PORT ?= 9092

.PHONY: install demo test lint mutate kafka bench bench-import bench-reconcile bench-reading bench-speculation bench-http

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "specledger needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(BIN)/specledger demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutate: install
	$(BIN)/python dev/mutate.py

kafka:
	$(PYTHON) dev/broker.py $(PORT)

bench: bench-import bench-reconcile bench-reading bench-speculation bench-http

bench-import: install
	$(BIN)/python benchmarks/import_rate.py $(HISTORY)

bench-reconcile: install
	$(BIN)/python benchmarks/reconcile_rate.py

bench-reading: install
	$(BIN)/python benchmarks/reading_scale.py $(KEEP)

bench-speculation: install
	$(BIN)/python benchmarks/speculation_gain.py $(PLOT)

bench-http: install
	$(BIN)/python benchmarks/http_rate.py $(COMMANDS)
