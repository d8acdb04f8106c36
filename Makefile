PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := pip install --quiet --constraint constraints.txt
# Tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup setup-ci setup-peers train test test-slow test-cluster gpu-check lint study benchmark benchmark-quick benchmark-gym benchmark-gym-race benchmark-pixels

setup: .venv/ready

# Only what training needs.
.venv/trains: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/$(INSTALL) --editable .
	$(BIN)/python -m distributed.precompile
	touch $@

.venv/ready: .venv/trains
	$(BIN)/$(INSTALL) --editable '.[dev]'
	touch $@

# Dask goes into a folder of its own, for the test that installs both.
setup-ci: setup
	$(BIN)/$(INSTALL) --editable '.[atari,minatar]'
	test -d .venv/dask || $(BIN)/$(INSTALL) --target .venv/dask distributed

setup-peers: .venv-peers/ready

# Box2D, here and for benchmark-gym, is built from source. That needs swig and a C++ compiler.
.venv-peers/ready: pyproject.toml benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable '.[ple,report]' --requirement benchmarks/peers/requirements.txt
	touch $@

# TorchRL's compiled sum tree loads only with the torch that it was built against, so it gets one of its own.
.venv-peers/torchrl/ready: | .venv-peers/ready
	.venv-peers/bin/pip install --quiet --upgrade --target $(@D) torchrl==0.15.1 torch==2.16.0
	touch $@

train: .venv/trains
	$(BIN)/python -m distributed.launch --actors 8 $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-slow: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow $(ARGS)

test-cluster: setup
	$(BIN)/pytest -m cluster $(ARGS)

# With a Python that already has torch, the other dependencies and pytest. Needs no Ray.
gpu-check: PYTHON = python3
gpu-check:
	$(PYTHON) -c 'from learner.devices import pick_device; pick_device("cuda", print)'
	$(PYTHON) -m pytest tests/learner/test_cuda.py
	$(PYTHON) -m benchmarks.learner

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

study: setup-peers
	.venv-peers/bin/python -m benchmarks.study $(ARGS)

benchmark: setup-peers .venv-peers/torchrl/ready
	.venv-peers/bin/python -m benchmarks.race $(ARGS)

benchmark-quick: setup-peers .venv-peers/torchrl/ready
	.venv-peers/bin/python -m benchmarks.race --seeds 101 --peer-seconds 20 --rate-seconds 5 $(ARGS)

.venv/tasks/ready: benchmarks/tasks.txt | .venv/ready
	$(BIN)/$(INSTALL) --no-deps --upgrade --target $(@D) --requirement $<
	touch $@

benchmark-gym: .venv/tasks/ready
	PYTHONPATH=.venv/tasks $(BIN)/python -m benchmarks.gym_suite $(ARGS)

benchmark-gym-race: setup-peers
	.venv-peers/bin/python -m benchmarks.gym_race $(ARGS)

benchmark-pixels: setup-peers
	.venv-peers/bin/python -m benchmarks.pixels $(ARGS)
