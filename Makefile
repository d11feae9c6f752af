PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab test lint stub bench

# An install copies the extension's bundle, so a new bundle needs a new install.
$(VENV)/installed: pyproject.toml extensions/labextension/sources.sha256
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

lab: $(VENV)/installed
	$(BIN)/jupyter lab --notebook-dir=notebooks

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/write_stub.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stub: $(VENV)/installed
	$(BIN)/python .ci/write_stub.py

bench: $(VENV)/installed
	$(BIN)/python tests/benchmarks/run.py
