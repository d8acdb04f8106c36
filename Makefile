PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: setup setup-ci train test test-cluster lint

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	$(BIN)/python -m distributed.warming
	touch $@

# Dask goes into a folder of its own, for the test that installs both.
setup-ci: setup
	test -d .venv/dask || $(PIP) --target .venv/dask distributed

train: setup
	$(BIN)/python -m distributed.launch --actors 8 $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

test-cluster: setup
	$(BIN)/pytest -m cluster $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
