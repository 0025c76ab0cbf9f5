PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.txt
export DATAHUB_TELEMETRY_ENABLED := false
# The tests start many processes, which would each compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint simulate faults benchmark pins

demo: .venv/core
	$(BIN)/mcl-actions demo

quick: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" \
		$(addprefix --ignore=tests/delivery/,test_approvals.py test_buttons.py) \
		$(addprefix tests/,events changes filters delivery)

# Many tests wait on a server, so there are more processes than two cores would suggest.
test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: .venv/dev
	$(BIN)/python -m tests.simulation

faults: .venv/dev
	$(BIN)/python -m benchmarks.faults

benchmark: .venv/dev
	$(BIN)/python -m benchmarks.compare

# Needs uv. Run it after changing the dependencies in pyproject.toml.
pins:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.txt pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml requirements.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/dev: pyproject.toml requirements.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/core
