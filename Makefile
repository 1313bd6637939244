PYTHON ?= python3
BIN := .venv/bin

.PHONY: browser demo test lint

demo: .venv/.product
	$(BIN)/tailorplan demo

test: .venv/.dev
	$(BIN)/pytest -n 2

browser: .venv/.dev
	$(BIN)/pytest tests/browser

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.product
