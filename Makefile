PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Each worker starts on a stretch of neighboring tests, so few kernels are compiled twice.
PYTEST := $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist worksteal
# A test that hangs fails after ten minutes, with the stack of every thread.
PYTEST += -o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true
# The tests' cache of kernels, which the other targets share.
CACHE := NUMBA_CACHE_DIR=$(CURDIR)/.cache/numba/plain
TARGETS ?= $(if $(filter x86_64,$(shell uname -m)),x86-64-v3 x86-64-v4,host)

.PHONY: demo test test-kernels test-bounds test-install lint docs bench peers dist kernel-list

demo: .venv/core.stamp
	$(BIN)/smalti demo

test: .venv/dev.stamp
	$(PYTEST) tests $(ARGS)

test-kernels: .venv/dev.stamp
	$(PYTEST) tests -m kernels $(ARGS)

# test_ptx.py compiles kernels and runs none.
test-bounds: .venv/dev.stamp
	NUMBA_BOUNDSCHECK=1 $(PYTEST) tests -m kernels --ignore tests/gpu/test_ptx.py
	$(BIN)/python tests/bounds_coverage.py

test-install: .venv/dev.stamp
	$(BIN)/python tests/installs.py $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p smalti
	$(BIN)/lint-imports --no-cache

# x86-64 wheels carry code for two levels of processor, and others for the machine that builds them.
dist: .venv/dev.stamp
	SMALTI_TARGETS="$(TARGETS)" $(BIN)/python -m build

kernel-list: .venv/dev.stamp
	$(CACHE) $(BIN)/python tools/list_kernels.py

# It starts afresh, so that every example of the gallery runs, and checks its own result.
docs: .venv/dev.stamp
	rm -rf build/docs docs/api docs/gallery examples/out
	$(CACHE) $(BIN)/sphinx-build --fail-on-warning --quiet $(ARGS) docs build/docs
	@echo "The manual is in build/docs/index.html"

bench: peers
	$(BIN)/python -m pytest --benchmark-only --benchmark-autosave $(ARGS)

peers: .venv/dev.stamp
	$(PIP) bioimage-cpp connected-components-3d cvxpy edt fastremap higra nerfacc opencv-python-headless pymatting cython wheel
	$(PIP) --no-build-isolation fast-slic

.venv/core.stamp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip setuptools
	PYTHONWARNINGS=ignore $(PIP) --no-build-isolation --editable .
	touch $@

.venv/dev.stamp: .venv/core.stamp requirements-dev.txt
	PYTHONWARNINGS=ignore $(PIP) --no-build-isolation --requirement requirements-dev.txt --editable '.[all]'
	touch $@
