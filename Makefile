PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

# uv does not compile bytecode, so Python must be able to cache it on first import.
unexport PYTHONDONTWRITEBYTECODE

# Without --fresh-env, a link from an unchanged page to a renamed heading would not be checked.
SPHINX := $(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

.PHONY: train test docs

train: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m rl_zoo3.train --algo ppo --env MiniGrid-KeyWorld -conf hyperparams/pgfdc.yml

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(SPHINX)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

docs: .venv/installed-for-docs
	$(SPHINX)
	@echo Open build/docs/index.html

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: setup.cfg | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/installed-for-docs: .venv/installed
	$(INSTALL) -e ".[docs]"
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) -e ".[test]"
	$(INSTALL) --no-deps imitation==1.0.1 seals rllte-core
	touch $@
