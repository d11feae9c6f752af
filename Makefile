PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab test test-cuda lint stub bench

# An install copies the extension's bundle, so a new bundle needs a new install.
$(VENV)/installed: pyproject.toml extensions/labextension/sources.sha256
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

lab: $(VENV)/installed
	$(BIN)/jupyter lab --notebook-dir=notebooks

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

# For a GPU server, so its environment has no notebook. PyTorch is the benchmark's peer.
$(VENV)-cuda/installed: tests/cuda/requirements.txt
	$(PYTHON) -m venv $(VENV)-cuda
	$(VENV)-cuda/bin/python -m pip install --quiet --requirement $< "cupy-cuda13x[ctk]" torch==2.13.0
	touch $@

test-cuda: $(VENV)-cuda/installed
	$(VENV)-cuda/bin/python tests/cuda/hardware.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/write_stub.py --check
	$(BIN)/python .ci/write_event_types.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stub: $(VENV)/installed
	$(BIN)/python .ci/write_stub.py
	$(BIN)/python .ci/write_event_types.py

bench: $(VENV)/installed
	$(BIN)/python tests/benchmarks/run.py
