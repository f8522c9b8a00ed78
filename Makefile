# Each target sets up what it needs. docs/development.md describes them.
PYTHON ?= python3
JOBS ?= 3
BIN := .venv/bin

.PHONY: test unit lint quickstart setup venv

test: setup
	scripts/with-engine $(BIN)/pytest -n $(JOBS) $(ARGS)

unit: venv
	$(BIN)/pytest -n $(JOBS) tests/unit $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quickstart: venv
	scripts/with-engine scripts/quickstart

# The bases are made here so that no test's time limit has to cover them.
setup: venv
	@set -e; for script in scripts/setup/*; do echo "$$script"; "$$script"; done
	scripts/with-engine scripts/bootstrap-base
	scripts/with-engine scripts/bootstrap-base --compiler

venv:
	@PYTHON='$(PYTHON)' scripts/make-venv
