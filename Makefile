PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, which would each compile molmill again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test quick lowest lint bench

setup: .venv/installed

.venv/installed: envs/requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement envs/requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/molmill run demo

test: setup
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# Everything but whole runs and the training of networks, for use after each edit.
quick: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

# The oldest version of each dependency that pyproject.toml allows.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/^    "([a-z0-9-]+)>=([0-9.]+).*",$$/\1==\2/p' pyproject.toml > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --no-compile --constraint .venv-lowest/bounds.txt .
	touch $@

lowest: .venv-lowest/installed
	.venv-lowest/bin/pip install --quiet --no-deps --force-reinstall .
	tests/small-study .venv-lowest/bin/molmill

# The peers' own pins contradict each other, so pip is not to resolve them.
.venv-peers/installed: envs/peers.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --no-deps --requirement envs/peers.txt
	touch $@

bench: setup .venv-peers/installed
	$(BIN)/python benchmarks/bench.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
