PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint bench reliability floors portability

demo: $(VENV)/.has-likelier
	$(BIN)/python examples/paper.py

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python benchmarks/run.py $(WORKLOADS)

reliability: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.reliability $(OPTIONS)

floors:
	$(PYTHON) tools/floors.py .venv-floors

portability:
	$(PYTHON) tools/portability.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-likelier: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
