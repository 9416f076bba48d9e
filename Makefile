# Each target does its own set-up, in a virtual environment. For another interpreter:
#   make test PYTHON=python3.14t VENV=.venv-314t TEST_GROUPS=test

PYTHON ?= python3
VENV ?= .venv
TEST_GROUPS ?= test clients
BIN := $(VENV)/bin
CACHE := $(CURDIR)/.ci/cache
INSTALL := $(BIN)/python -m pip install --quiet
CORE := src/ewp/_core.pyx $(wildcard src/ewp/_engine/*.pyx src/ewp/_engine/*.h)

.PHONY: demo web-demo test bench build lint clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-ewp
	$(BIN)/python examples/hash_stdlib.py

web-demo: $(VENV)/has-ewp
	$(BIN)/python examples/web_demo.py $(ARGS)

test: $(VENV)/has-ewp $(TEST_GROUPS:%=$(VENV)/has-%)
	$(BIN)/python -m pytest $(ARGS)

# Without a GIL, only constants from a .pyc file are immortal. Workers contend for the others.
bench: $(VENV)/has-ewp $(VENV)/has-bench
	$(BIN)/python -m compileall -q benchmarks/peers.py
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
	touch $@

$(VENV)/has-ewp: $(VENV)/has-pip $(CORE) setup.py pyproject.toml
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-pip pyproject.toml
	$(INSTALL) --group $*
	touch $@
