PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 $(PYTEST_FLAGS)

.PHONY: demo test test-all test-platforms lint

demo: .venv/installed
	$(BIN)/devicemark run --model HuggingFaceTB/SmolLM2-135M-Instruct --battery fresh --limit 9 --max-tokens 1024 --name demo
	$(BIN)/python runs/demo/recompute.py

test: .venv/installed-test
	$(PYTEST) -m "not slow" --ignore tests/integration --ignore tests/platforms

test-all: test .venv/installed-test-all
	$(PYTEST) -m slow --ignore tests/platforms

test-platforms: .venv/installed-test .venv/installed-test-platforms
	for platform in arm64 windows vllm; do tools/platforms/$$platform.sh || exit; done
	$(PYTEST) tests/platforms

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('devicemark needs Python 3.11 or later: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable ".[$*]"
	touch $@
