# Each target sets up what it needs in .venv: the Python of .python-version and the pins of constraints.txt.
VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(VERSION) python3
DEEP ?= 1
ARGS ?=

BIN := .venv/bin
comma := ,
EXTRAS := test,cluster$(if $(filter 1,$(DEEP)),$(comma)deep)
INSTALLED := .venv/installed-deep-$(DEEP)
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null
# Wheels only, so that nothing is compiled. pyvips publishes none, but is pure Python.
PIP_INSTALL := $(BIN)/python -m pip install --only-binary :all: --no-binary pyvips -c constraints.txt

.PHONY: reproduce notebooks audit test lab bench install venv

reproduce: $(INSTALLED)
	$(BIN)/ovlib reproduce --out results $(ARGS)

notebooks: reproduce
	$(BIN)/python scripts/refresh_notebooks.py results

audit: $(INSTALLED)
	$(BIN)/ovlib audit --out data/reference

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lab: $(INSTALLED)
	$(BIN)/ovlib lab $(ARGS)

bench: $(INSTALLED)
	$(PIP_INSTALL) --quiet -e ".[deep,bench]"
	$(BIN)/python benchmarks/run.py $(ARGS)

install: $(INSTALLED)

# `venv` is a prerequisite only if .venv is missing or has another version of Python.
$(INSTALLED): pyproject.toml constraints.txt $(shell $(BIN)/python $(CHECK_VERSION) && $(BIN)/python -c 'import pip' 2>/dev/null || echo venv)
	$(PIP_INSTALL) -e ".[$(EXTRAS)]"
	touch $@

venv:
	@for python in $(PYTHON); do \
		if "$$python" $(CHECK_VERSION); then exec "$$python" -m venv --clear .venv; fi; \
	done; \
	if command -v uv >/dev/null; then exec uv venv --clear --seed --python $(VERSION) .venv; fi; \
	echo "ovlib needs Python $(VERSION), and none of these is that version: $(PYTHON)" >&2; \
	echo "Install it, or install uv (https://docs.astral.sh/uv), with which make obtains it." >&2; \
	echo "For an interpreter that is not on PATH: make PYTHON=/path/to/python$(VERSION)" >&2; \
	exit 1
