PYTHON ?= python3
TORCH ?= 2.13.0
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and examples are tiny: one thread each is faster, and repeats bit for bit.
export OMP_NUM_THREADS := 1
export MKL_NUM_THREADS := 1

.PHONY: bench-cost bench-cost-gpu test-install demo test lint test-slow test-gpu test-on docs bench-mutants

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

test-install: $(READY)
	$(BIN)/pytest -m slow tests/install

bench-cost: $(READY)
	$(BIN)/python benchmarks/cost.py $(ARGS)

bench-cost-gpu: $(READY)
	$(BIN)/python benchmarks/cost_gpu.py $(ARGS)

test-gpu: $(READY)
	$(BIN)/pytest -m gpu

# Another torch or Python, as in: make test-on TORCH=2.6.0 PYTHON=python3.13 VENV=.venv-2.6
# The frameworks stay out of it, since they would make pip replace an older torch.
TESTS ?= tests/probe tests/rules tests/experiments tests/stacks --ignore tests/stacks/test_frameworks.py
test-on:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt \
		torch==$(TORCH) hypothesis numpy pytest syrupy --editable .
	$(BIN)/pytest $(TESTS)

docs: $(READY)
	$(BIN)/gradsleuth explain --markdown > docs/rules.md

bench-mutants: $(READY)
	$(BIN)/python benchmarks/mutants.py --jobs 2
