PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILED := $(shell find monitoring runtime -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: train test lint bench dashboards clean

train: $(VENV)/.installed
	$(BIN)/tapewatch train $(ARGS)

test: $(VENV)/.installed $(VENV)/.extra-test
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.installed $(VENV)/.extra-test $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks $(ARGS)

dashboards: $(VENV)/.installed $(VENV)/.extra-grafana
	$(BIN)/python -m tapewatch.grafana grafana

clean:
	rm -rf $(VENV) build dist *.egg-info
	find monitoring runtime -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(COMPILED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: pyproject.toml | $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
