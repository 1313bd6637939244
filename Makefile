PYTHON ?= python3
BIN := .venv/bin

.PHONY: browser demo docs lint sql test

demo: .venv/.product
	$(BIN)/tailorplan demo

# With a test process on each core, BLAS threads would only wait for each other.
test: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

browser: .venv/.dev
	$(BIN)/pytest tests/browser

# Trees' SQL and timelines' queries on a throwaway PostgreSQL too; `make test` has only SQLite and DuckDB.
sql: .venv/.dev
	tests/with-postgres $(BIN)/pytest tests/explaining/test_sql.py tests/timelines/test_event_sources.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.docs: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/.product
