WINDOWS := $(filter Windows_NT,$(OS))
PYTHON ?= $(if $(WINDOWS),python,python3)
TORCH ?= torch==2.13.0
CORNERS ?= $(HOME)/.cache/torchloupe

# Without it, every process that a test starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/$(if $(WINDOWS),Scripts,bin)
# Whole files go to a worker, in the order that tests/conftest.py gives them.
WORKERS := -n 2 --dist loadfile --no-loadscope-reorder
NPM := npm --prefix vscode-extension
VENV := .venv/installed
TOOLS := .venv/tools-installed
MODULES := vscode-extension/node_modules/.package-lock.json

.PHONY: demo vsix test lint test-python test-extension test-full test-corner test-gpu
.PHONY: test-microsoft bench install install-oldest install-newest install-newest-torch
# Debugged programs and the editor each want a core, so targets never overlap.
.NOTPARALLEL:

demo: vsix
	@if command -v code >/dev/null; then \
	  code --install-extension ms-python.debugpy; \
	  code --install-extension dist/torchloupe.vsix --force && \
	  PATH="$(CURDIR)/$(BIN):$$PATH" code examples --goto examples/train.py:$(DEMO_LINE) && \
	  echo "Press F9 for a breakpoint on this line, then F5. The interpreter is $(CURDIR)/$(BIN)/python."; \
	else \
	  echo "VS Code's \`code\` is not on the PATH, so here is the panel in the terminal."; \
	  $(BIN)/torchloupe run --break $(DEMO_LINE) examples/train.py; \
	fi
demo: DEMO_LINE = $(shell grep -n -m1 ' stop$$' examples/train.py | cut -d: -f1)

vsix: $(VENV) $(MODULES)
	$(NPM) run package

install: $(TOOLS) $(MODULES)

test: lint test-python test-extension

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run lint

test-python: $(TOOLS)
	$(BIN)/pytest $(WORKERS) -m "not full"

test-extension: $(TOOLS) vsix
	$(NPM) run test:unit
	$(NPM) run test:editor

test-full: test corner-oldest corner-newest corner-newest-torch
	$(BIN)/pytest -n 2 -m full
	TORCHLOUPE_TEST_TRANSPORT=evaluate $(BIN)/pytest $(WORKERS) tests/cli
	$(NPM) run test:editor -- full
	EDITOR_TRANSPORT=evaluate $(NPM) run test:editor -- all

# It builds Microsoft's extensions first, from GitHub or from the checkouts in MICROSOFT_SOURCES.
test-microsoft: $(TOOLS) vsix
	EDITOR_DEBUGGERS=microsoft $(NPM) run test:editor -- all

# With a Python that has torch for its GPU, and `pip install -e ".[test]"`.
test-gpu:
	$(PYTHON) -m pytest -m gpu tests/inspection/devices
	$(PYTHON) -m benchmarks gpu

bench: $(TOOLS)
	$(BIN)/python -m benchmarks

# The Python tests on the oldest or newest supported versions, from conda-forge's builds.
oldest := python=3.10 pytorch-cpu=2.5.1
# It has no later CPU build for this Python, so the newest torch gets a corner of its own.
newest := python=3.14 pytorch-cpu=2.10.0
newest-torch := python=3.13 pytorch-cpu=2.14.1
# The debugpy that Microsoft's extension bundles; .venv has a later one.
BUNDLED_DEBUGPY := debugpy==1.8.21
CORNER_TESTS ?=
SHORT_PASS := tests/inspection/torch_private tests/sidecar/pydevd_private tests/cli/test_cases.py \
  tests/sidecar/test_ended_threads.py tests/package/test_notebook.py tests/inspection/bytecode \
  tests/checks/test_examples.py

corner-%: install-%
	$(CORNERS)/$*/bin/python -m pytest $(WORKERS) -m "not full and not libraries" $(CORNER_TESTS)

test-corner:
	$(MAKE) corner-oldest corner-newest CORNER_TESTS='$(SHORT_PASS) -k "not names_change"'
	$(MAKE) corner-newest-torch CORNER_TESTS='tests/inspection/torch_private tests/cli/test_cases.py'

install-oldest install-newest install-newest-torch: install-%:
	@command -v micromamba >/dev/null || { echo "Install micromamba to test other versions."; exit 1; }
	grep -qsx '$($*)' $(CORNERS)/$*/versions || { rm -rf $(CORNERS)/$* && \
	  micromamba create -q -y -p $(CORNERS)/$* -c conda-forge $($*) pip && \
	  echo '$($*)' >$(CORNERS)/$*/versions; }
	$(CORNERS)/$*/bin/python -m pip install -q $(BUNDLED_DEBUGPY) -e ".[test]"

# Torch goes first and by itself, so that no other package chooses its version.
# It warns where NumPy is missing.
$(VENV): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "$(TORCH)"
	$(BIN)/python -m pip install -q -e . numpy
	touch $@

$(TOOLS): $(VENV)
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@

$(MODULES): vscode-extension/package-lock.json
	$(NPM) ci
