BIN := .venv/bin
INSTALLED := .venv/installed
SIDE_BY_SIDE := --numprocesses 2 --dist loadfile

.PHONY: install demo lint test test-all check-install

install: $(INSTALLED)

$(INSTALLED): .python-version pyproject.toml constraints.txt
	scripts/install.sh .venv --constraints constraints.txt --editable '.[dev]'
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

# The slow tests need SeaweedFS, MinIO and PostgreSQL on the PATH.
test-all: test
	$(BIN)/pytest -m slow $(SIDE_BY_SIDE)

# Installs a wheel and the last commit, each into a new environment.
check-install: install
	scripts/check_install.sh
