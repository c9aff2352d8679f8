PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,
COMPILED := $(shell find monitoring runtime -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: train test test-gpu lint bench soak dashboards docs site install clean

train: $(VENV)/.installed
	$(BIN)/tapewatch train $(ARGS)

# The tests start hundreds of processes, which must not each compile our sources. A file's tests share costly fixtures.
test: $(VENV)/.extra-test $(VENV)/.installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-gpu: $(VENV)/.extra-test $(VENV)/.installed
	$(BIN)/pytest -m gpu $(ARGS)

lint: $(VENV)/.extra-lint $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.extra-bench $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.extra-test $(VENV)/.installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak $(ARGS)

dashboards: $(VENV)/.extra-grafana $(VENV)/.installed
	$(BIN)/python -m tapewatch.grafana grafana

docs: $(VENV)/.installed
	PYTHONPATH=tests $(BIN)/python -m support.public_api
	PYTHONPATH=tests $(BIN)/python -m support.reference docs/reference

site: $(VENV)/.extra-docs
	$(BIN)/mkdocs build --strict

# Each install compiles, so several extras are best had at once: make install EXTRAS=test,lint
install: | $(BIN)/python
	@echo 'Installing into $(VENV) and compiling the kernels. This takes a few minutes the first time.'
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $(VENV)/.installed $(addprefix $(VENV)/.extra-,$(subst $(COMMA), ,$(EXTRAS)))

clean:
	rm -rf $(VENV) build dist *.egg-info
	find monitoring runtime -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(COMPILED) | $(BIN)/python
	$(MAKE) install

$(VENV)/.extra-%: pyproject.toml | $(BIN)/python
	$(MAKE) install EXTRAS=$*
