.PHONY: run install test lint constraints

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of interpreters

PYTHON ?= python3
BIN = .venv/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

run: .venv/cpu.installed
	$(BIN)/seqserve serve --model google-t5/t5-small

install: .venv/cpu,dev.installed

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check

# Pin what the environment has now.
constraints: .venv/cpu,dev,bench.installed
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$*]"
	touch $@

include deploy/checks.mk
