PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint wheel bench scaling

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/sos-lightning run demo --out logs/demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, and runs the smoke recipe from it, outside the checkout.
wheel: install
	bash .ci/wheel

.venv-peers/installed: constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(PIP) torch trl==1.12.0
	touch $@

bench: demo .venv-peers/installed
	$(BIN)/python experiments/performance/bench.py

scaling: demo
	$(BIN)/python experiments/performance/scaling.py
