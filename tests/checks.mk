# The deeper checks, for Linux. `model` needs the program spin; the others need only g++.

.PHONY: instrumented model tsan asan coverage

PYTEST := $(BIN)/python -m pytest
SUITE_NEEDS := $(VENV)/has-checks $(TEST_GROUPS:%=$(VENV)/has-%)
# Most tests wait more than they compute.
SUITE := --numprocesses=4 $(ARGS)

build/lines.cpp: $(CORE) | $(VENV)/has-checks
	mkdir -p $(@D)
	cd src && $(abspath $(BIN))/cython --cplus --line-directives ewp/_core.pyx -o ../$@

build/asan/core.so: INSTRUMENTS = -g1 $(SANITIZERS)
build/coverage/core.so: INSTRUMENTS = --coverage
build/%/core.so: build/lines.cpp
	mkdir -p $(@D)
	cd src && g++ -std=c++17 -fwrapv -fPIC -shared -O0 $(INSTRUMENTS) -Iewp/_engine \
		-I"$$($(abspath $(BIN))/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		../$< -o ../$@

instrumented: build/asan/core.so build/coverage/core.so

# A copy of the package in build/<target>, with that core, and without the last run's findings.
define stage_instrumented
	cd build/$@ && rm -rf ewp report.* python* *.gcda && cp -Rs $(CURDIR)/src/ewp .
	cd build/$@ && rm -f ewp/*.so && ln -s ../core.so ewp/_core.so
endef

model: $(VENV)/has-checks
	$(PYTEST) --noconftest --numprocesses=auto tests/model/check_model.py $(ARGS)

tsan: $(VENV)/has-checks
	$(PYTEST) --noconftest tests/sanitizers/check_races.py $(ARGS)

# Reports go to files, so that one from a child process counts too. CPython frees little at exit,
# so leaks are left to the tests. libstdc++ is preloaded for the sanitizer to find its unwinder.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Left out: the browser, which does not start with the preload; forks, which can copy the
# sanitizer's allocator while it is locked; and measures and caps of memory, which it distorts.
UNSANITIZED := --ignore=tests/observing -k "not fork and not memory"
REPORTS := $(CURDIR)/build/asan/report
asan: $(SUITE_NEEDS) build/asan/core.so
	$(stage_instrumented)
	PYTHONPATH=$(CURDIR)/build/asan PYTHONMALLOC=malloc \
		LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:log_path=$(REPORTS) \
		UBSAN_OPTIONS=print_stacktrace=1:log_path=$(REPORTS) \
		$(PYTEST) $(UNSANITIZED) $(SUITE); status=$$?; ! grep -sh "" $(REPORTS).* && exit $$status

# gcov counts the Cython lines. Cython's own tracing would miss those that run without the GIL,
# and would call into Python where the engine must not.
COVERAGE := $(BIN)/python -m coverage
CYTHON_LINES := --root src --gcov-object-directory src --filter 'src/ewp/.*\.pyx' --merge-lines \
	--include-internal-functions --gcov-ignore-errors=source_not_found
coverage: export COVERAGE_RCFILE := $(CURDIR)/tests/coverage.ini
coverage: export COVERAGE_FILE := $(CURDIR)/build/coverage/python
coverage: $(SUITE_NEEDS) build/coverage/core.so
	$(stage_instrumented)
	PYTHONPATH=$(CURDIR)/build/coverage $(COVERAGE) run -m pytest $(SUITE)
	$(COVERAGE) combine --quiet
	$(BIN)/gcovr $(CYTHON_LINES) --fail-under-line 90 build/coverage; status=$$?; \
		$(COVERAGE) report && exit $$status
