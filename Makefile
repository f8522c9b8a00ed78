# Each target sets up what it needs. docs/development.md describes them.
PYTHON ?= python3
JOBS ?= 3
BIN := .venv/bin

.PHONY: test unit lint quickstart setup venv

test: setup
	scripts/with-engine $(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

unit: venv
	$(BIN)/pytest -n $(JOBS) tests/unit $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quickstart: venv
	scripts/with-engine scripts/quickstart

# Side by side, because some steps wait for the network while others keep a core busy. They share their work by locks.
setup:
	printf '%s\n' scripts/make-venv scripts/setup/* | PYTHON='$(PYTHON)' xargs -t -n 1 -P 0 env

venv:
	@PYTHON='$(PYTHON)' scripts/make-venv
