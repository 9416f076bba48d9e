# Each target does its own set-up, in a virtual environment. For another interpreter:
#   make test PYTHON=python3.14t VENV=.venv-314t TEST_GROUPS=test

PYTHON ?= python3
VENV ?= .venv
TEST_GROUPS ?= test clients
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
CORE := src/ewp/_core.pyx $(wildcard src/ewp/_engine/*.pyx src/ewp/_engine/*.h)

.PHONY: demo web-demo test cpython-suite bench build lint clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-ewp
	$(BIN)/python examples/hash_stdlib.py

web-demo: $(VENV)/has-ewp
	$(BIN)/python examples/web_demo.py $(ARGS)

test: $(VENV)/has-ewp $(TEST_GROUPS:%=$(VENV)/has-%)
	$(BIN)/python -m pytest $(ARGS)

# CPython's own tests of its executor, with ewp's in its place. PYTHON must have the `test` package.
cpython-suite: $(VENV)/has-ewp
	$(BIN)/python tests/stdlib/cpython_suite.py

bench: $(VENV)/has-ewp $(VENV)/has-bench $(VENV)/has-old-peers
	$(BIN)/python -m pytest benchmarks --timeout=900 --benchmark-columns=min,median,max $(ARGS)

build: $(VENV)/has-release
	$(BIN)/python -m build

lint: $(VENV)/has-ewp $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint $(filter %.pyx,$(CORE))
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ewp._core --allowlist .ci/stubtest-allowlist

include $(wildcard tests/*.mk tests/*/*.mk)

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/ewp/*.so

$(VENV)/has-pip:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade "pip>=25.1"
	touch $@

$(VENV)/has-ewp: $(VENV)/has-pip $(CORE) setup.py pyproject.toml
	$(INSTALL) --editable .
	touch $@

# fastthreadpool builds on 3.11 only, and does not declare that it needs Cython to do so.
$(VENV)/has-old-peers: $(VENV)/has-pip
	$(INSTALL) Cython "setuptools>=70.1"
	$(INSTALL) --no-build-isolation "fastthreadpool==1.7.0; python_version == '3.11'"
	touch $@

$(VENV)/has-%: $(VENV)/has-pip pyproject.toml
	$(INSTALL) --group $*
	touch $@
