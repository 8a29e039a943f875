PYTHON ?= python3
TORCH ?= 2.13.0
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and examples are tiny: one thread each is faster, and repeats bit for bit.
export OMP_NUM_THREADS := 1
export MKL_NUM_THREADS := 1

.PHONY: demo test lint test-slow test-gpu docs

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==$(TORCH)
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@

demo: $(READY)
	$(BIN)/gradsleuth run examples/digits.py
	$(BIN)/gradsleuth fix --allow-unconfined examples/digits.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2

test-slow: $(READY)
	$(BIN)/pytest --numprocesses 2 -m "slow and not gpu"

test-gpu: $(READY)
	$(BIN)/pytest -m gpu

docs: $(READY)
	$(BIN)/gradsleuth explain --markdown > docs/rules.md
