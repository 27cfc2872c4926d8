PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PORT ?= 9092
BENCHMARKS := $(addprefix bench-,write import streams scale reading paths http speculation reconcile)

.PHONY: install demo test lint mutate kafka bench $(BENCHMARKS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "specledger needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(BIN)/specledger demo

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile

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
bench-reconcile: SCRIPT = reconcile_rate.py

$(BENCHMARKS): install
	PYTHONPATH=dev $(BIN)/python benchmarks/$(SCRIPT)
