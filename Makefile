PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SIDE_BY_SIDE := --numprocesses 2 --dist loadfile

.PHONY: install demo lint test test-all check-install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/cpnet demo demo-output

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -m 'not slow' $(SIDE_BY_SIDE)

# The slow tests need SeaweedFS and PostgreSQL on the PATH.
test-all: test
	$(BIN)/pytest -m slow $(SIDE_BY_SIDE)

# Installs a wheel and the last commit, each into a new environment. It takes minutes, so CI leaves it out.
check-install:
	PYTHON=$(PYTHON) tests/check_install.sh
