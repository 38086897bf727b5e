# make run [ARGS=mlp] [EXTRAS=torch,jax]    make test [ARGS=tests/data]    make setup    make lint    make lock

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
# NVIDIA's installer leaves nvcc off PATH, and PyCUDA's build looks for it nowhere else.
TOOLKIT_BIN := $(or $(CUDA_HOME),/usr/local/cuda)/bin
HAS_CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && PATH="$$PATH:$(TOOLKIT_BIN)" command -v nvcc)
# With no toolkit, the emulator gets its compiler from pip.
LACKS_NVCC := $(shell [ "$$(uname)" = Linux ] && ! PATH="$$PATH:$(TOOLKIT_BIN)" command -v nvcc >/dev/null && echo yes)
SETUP := .venv/has-base $(if $(HAS_CUDA),.venv/has-cuda) $(if $(LACKS_NVCC),.venv/has-nvcc) $(if $(EXTRAS),.venv/has-$(EXTRAS))
# The project with these extras, each in the form that suits the driver.
fitting = .[$$($(BIN)/python -c 'from kernel_ladder.backends.extras import fitting_extra; \
	print(*map(fitting_extra, "$(1)".split(",")), sep=",")')]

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
	$(BIN)/snakefmt --check Snakefile workflow $(wildcard kernels/*/*.smk)
	$(BIN)/snakemake --lint

# The version of cuda-bindings is left to the driver and to PyTorch.
lock: setup
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--no-emit-package cuda-bindings --no-emit-package cuda-pathfinder \
		--extra dev --extra cuda --extra nvcc --extra opencl --extra slurm --output-file requirements.lock pyproject.toml

# Colab and Debian lack the part of venv that installs pip, so their own pip does that.
# Compiled here because a run starts Python hundreds of times, perhaps with PYTHONDONTWRITEBYTECODE set.
.venv/has-base: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv >/dev/null 2>&1 || \
		{ $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

# PyCUDA is built from source, here without its thousands of warnings.
# If that fails, the CPU variants still run and the next make tries again.
.venv/has-cuda: .venv/has-base
	PATH="$$PATH:$(TOOLKIT_BIN)" CPPFLAGS="$$CPPFLAGS -w -g0" $(INSTALL) --editable "$(call fitting,cuda)" && touch $@ || \
		echo "PyCUDA did not install, so CUDA variants will be skipped. '$(BIN)/kernel-ladder devices' says what it needs." >&2

.venv/has-%: .venv/has-base
	$(INSTALL) --editable "$(call fitting,$*)"
	touch $@
