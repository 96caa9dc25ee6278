PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
MANIFESTS := constraints.txt $(wildcard packages/*/pyproject.toml)

.PHONY: setup test test-slow lint demo constraints

setup: .venv/.dev

test: setup
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow" $(ARGS)

# Clean installs, the demo on its real model, and the longest runs.
test-slow: setup
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.demo
	@$(BIN)/urusilla-lab demo

# Pins what is installed now. To upgrade, empty constraints.txt and delete .venv first.
constraints: setup
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
	  "Python 3.11 or later is needed. Try: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.dev: $(MANIFESTS) requirements-dev.txt | $(BIN)/python
	$(INSTALL) -r requirements-dev.txt
	@touch $@ .venv/.demo

.venv/.demo: $(MANIFESTS) | $(BIN)/python
	@echo "Installing both adapters and the mistral.rs engine into .venv."
	$(INSTALL) -e "packages/urusilla-core[demo]" -e packages/urusilla-autogen -e packages/urusilla-camel
	@touch $@
