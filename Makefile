# make run [ARGS=mlp] [EXTRAS=torch,jax]    make test [ARGS=tests/data]    make setup    make lint    make lock

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
HAS_CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && command -v nvcc)
SETUP := .venv/has-base $(if $(HAS_CUDA),.venv/has-cuda) $(if $(EXTRAS),.venv/has-$(EXTRAS))

.PHONY: run test setup lint lock
.NOTPARALLEL:

run: setup
	$(BIN)/python -m snakemake --cores all $(ARGS)

test: setup .venv/has-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

setup: $(SETUP)

lint: setup .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	git ls-files -z '*.c' '*.h' '*.cu' '*.cuh' '*.cl' | xargs -0 $(BIN)/clang-format --dry-run --Werror
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

lock: setup
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--extra dev --extra cuda --extra opencl --extra slurm --output-file requirements.lock pyproject.toml

# Compiled here because a run starts Python hundreds of times, perhaps with PYTHONDONTWRITEBYTECODE set.
.venv/has-base: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

# PyCUDA is built from source. If that fails, the CPU variants still run and the next make tries again.
.venv/has-cuda: .venv/has-base
	$(INSTALL) --editable '.[cuda]' && touch $@ || echo "PyCUDA did not install, so GPU variants will be skipped." >&2

.venv/has-%: .venv/has-base
	$(INSTALL) --editable '.[$*]'
	touch $@
