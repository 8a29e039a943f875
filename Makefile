PYTHON ?= python3
TORCH ?= 2.13.0
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and examples are tiny: one thread each is faster, and repeats bit for bit.
export OMP_NUM_THREADS := 1
export MKL_NUM_THREADS := 1

.PHONY: bytecode bench-big bench-cost bench-cost-gpu test-install demo test lint test-slow test-gpu test-versions docs bench-mutants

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

# Hundreds of processes import the package, and PYTHONDONTWRITEBYTECODE would have each compile it.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

test: lint bytecode
	$(BIN)/pytest --numprocesses $(JOBS)

test-slow: bytecode
	$(BIN)/pytest --numprocesses $(JOBS) -m "slow and not gpu"

test-install: $(READY)
	$(BIN)/pytest -m slow tests/install

bench-cost: $(READY)
	$(BIN)/python benchmarks/cost.py $(ARGS)

bench-big: $(READY)
	$(BIN)/python benchmarks/big_models.py $(ARGS)

bench-cost-gpu: $(READY)
	$(BIN)/python benchmarks/cost_gpu.py $(ARGS)

test-gpu: $(READY)
	$(BIN)/pytest -m gpu

# Each is TORCH-PYTHON: the oldest of both, the newest torch, and the newest Python. conda-forge has
# small CPU builds of them. The frameworks stay out, since they would make pip replace an old torch.
VERSIONS ?= 2.6.0-3.11 2.14.1-3.13 2.10.0-3.14
ENVS ?= .venv-versions
TESTS ?= $(addprefix tests/,command diagnose experiments faults probe rules sandbox source trace \
	fix/test_command.py fix/test_styles.py reports/test_notebook_files.py \
	stacks/test_devices.py stacks/test_engines.py stacks/test_missing_apis.py) \
	--ignore tests/sandbox/test_publishing.py

$(ENVS)/%/conda-meta/history:
	micromamba create --yes --quiet --prefix $(abspath $(ENVS)/$*) \
		--override-channels --channel conda-forge \
		'pytorch=$(word 1,$(subst -, ,$*))=cpu_*' python=$(word 2,$(subst -, ,$*)) pip

# The package is installed anew each time, so that several checkouts can share the environments.
# conda-forge's Inductor finds its headers through CONDA_PREFIX.
.PRECIOUS: $(ENVS)/%/conda-meta/history
test-versions: $(VERSIONS:%=test-version-%)
test-version-%: $(ENVS)/%/conda-meta/history
	$(ENVS)/$*/bin/python -m pip install --quiet --constraint requirements-dev.txt \
		hypothesis ipython jsonschema numpy pytest pytest-xdist pyyaml safetensors scikit-learn \
		syrupy tokenizers torchmetrics .
	CONDA_PREFIX=$(abspath $(ENVS)/$*) OTHER_TORCH=1 $(ENVS)/$*/bin/python -m pytest \
		--numprocesses $(JOBS) --snapshot-warn-unused $(TESTS)

docs: $(READY)
	$(BIN)/gradsleuth explain --markdown > docs/rules.md

bench-mutants: $(READY)
	$(BIN)/python benchmarks/mutants.py --jobs 2
