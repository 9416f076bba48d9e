# What can be checked of a release on x86-64 Linux. docs/installing.md lists what each needs.

.PHONY: check-install check-ports test-arm64 test-wine

CHECK := $(BIN)/python -m pytest --confcutdir=tests/release --timeout=600
CONDA := micromamba create --quiet --yes --channel conda-forge
PORTS := build/ports
PORT_FLAGS := -std=c++17 -DNDEBUG -fwrapv -Isrc/ewp/_engine
HOST_HEADERS = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")
POSIX_HEADERS := linux-aarch64/include/python3.14
ARM64_CXX := aarch64-linux-gnu-g++ -isystem $(CACHE)/$(POSIX_HEADERS)
WINDOWS_CXX := x86_64-w64-mingw32-g++-posix -isystem $(CACHE)/win-64/include
MINGW_HEADERS = $(dir $(shell $(WINDOWS_CXX) -print-libgcc-file-name))include/c++

# $(call zig,target,headers): zig comes with each system's C library, so only Python's are borrowed.
zig = $(BIN)/python -m ziglang c++ -target $(1) -isystem $(CACHE)/$(2) $(PORT_FLAGS) -O0 -g0 \
	-fno-sanitize=undefined -c $(PORTS)/core.cpp -o $(PORTS)/core.o

check-install: $(VENV)/has-test $(VENV)/has-release
	$(CHECK) tests/release/check_install.py $(ARGS)

# The last line stands in for MSVC: C++14, no extensions, and a `long` of 32 bits.
check-ports: $(VENV)/has-test $(VENV)/has-release $(VENV)/has-zig $(CACHE)/actionlint \
		$(PORTS)/linux-aarch64/core $(PORTS)/win-64/core
	$(CACHE)/actionlint/bin/actionlint .github/workflows/*.yml
	$(CHECK) tests/release/check_matrix.py
	$(call zig,x86_64-linux-musl,$(POSIX_HEADERS))
	$(call zig,aarch64-linux-musl,$(POSIX_HEADERS)) -DPy_GIL_DISABLED
	$(call zig,x86_64-macos.11.0,$(POSIX_HEADERS))
	$(call zig,aarch64-macos.11.0,$(POSIX_HEADERS)) -DPy_GIL_DISABLED
	$(call zig,aarch64-windows-gnu,win-64/include)
	g++ $(PORT_FLAGS) -isystem $(HOST_HEADERS) -DPy_GIL_DISABLED -fsyntax-only $(PORTS)/core.cpp
	clang++ $(PORT_FLAGS) -isystem $(HOST_HEADERS) -fsyntax-only -Wall $(PORTS)/core.cpp
	clang++ $(PORT_FLAGS) --target=x86_64-w64-mingw32 -isystem $(CACHE)/win-64/include \
		-isystem $(MINGW_HEADERS) -isystem $(MINGW_HEADERS)/x86_64-w64-mingw32 -DPy_GIL_DISABLED \
		-fsyntax-only -std=c++14 -pedantic-errors -Wshorten-64-to-32 $(PORTS)/core.cpp

# $(call stage,port,wheel platform,Python version,name of the core): the package and the test tools.
define stage
	$(INSTALL) --upgrade --group test --target $(PORTS)/$(1)/site \
		--platform $(2) --python-version $(3) --only-binary :all: colorama filelock pebble
	rm -rf $(PORTS)/$(1)/site/ewp
	cp -R src/ewp $(PORTS)/$(1)/site
	cp $(PORTS)/$(1)/core $(PORTS)/$(1)/site/ewp/$(4)
endef

# QEMU 7 aborts if a fork of several threads starts one, ignores RLIMIT_AS, reports no CPU time,
# and keeps memory for each thread that has ended. The burst takes it most of the test's limit.
BEYOND_QEMU := fork or threads_that_fit or outgrows_memory or real_cpu_time or memory_stays_flat \
	or memory_of_a_burst

# Through a script, so that the interpreters which tests start are emulated too.
test-arm64: $(VENV)/has-pip $(PORTS)/linux-aarch64/core
	$(call stage,linux-aarch64,manylinux_2_28_aarch64 --platform manylinux2014_aarch64,3.14,_core.cpython-314-aarch64-linux-gnu.so)
	install tests/release/emulated-python $(CACHE)/linux-aarch64/bin
	PYTHONPATH=$(CURDIR)/$(PORTS)/linux-aarch64/site \
		$(CACHE)/linux-aarch64/bin/emulated-python -m pytest -k "not ($(BEYOND_QEMU))" $(ARGS)

# Wine 8 lacks a call that `_wmi` makes, and `platform` does without that module.
# Its pipes also lose empty messages, which ProcessPoolExecutor sends to wake its own thread.
test-wine: $(VENV)/has-pip $(PORTS)/win-64/core
	rm -f $(CACHE)/win-64/DLLs/_wmi.pyd
	sed -i 's/send_bytes(b"")/send_bytes(b"x")/' $(CACHE)/win-64/Lib/concurrent/futures/process.py
	$(call stage,win-64,win_amd64,3.14,_core.cp314-win_amd64.pyd)
	PYTHONPATH=Z:$(CURDIR)/$(PORTS)/win-64/site WINEPREFIX=$(CACHE)/wine WINEDEBUG=-all \
		WINEPATH=Z:$(CACHE)/win-64/Library/bin wine $(CACHE)/win-64/python.exe -m pytest $(ARGS)

$(PORTS)/core.cpp: $(CORE) | $(VENV)/has-release
	mkdir -p $(@D)
	$(BIN)/cython --cplus src/ewp/_core.pyx -o $@

$(PORTS)/linux-aarch64/core: $(PORTS)/core.cpp | $(CACHE)/linux-aarch64
	mkdir -p $(@D)
	$(ARM64_CXX) $(PORT_FLAGS) -shared -fPIC $< -o $@

$(PORTS)/win-64/core: $(PORTS)/core.cpp | $(CACHE)/win-64
	mkdir -p $(@D)
	$(WINDOWS_CXX) $(PORT_FLAGS) -shared -static $< $(CACHE)/win-64/python314.dll -o $@.pyd
	mv $@.pyd $@

$(VENV)/has-zig: $(VENV)/has-pip
	$(INSTALL) ziglang
	touch $@

$(CACHE)/actionlint:
	$(CONDA) --prefix $@ actionlint

$(CACHE)/linux-aarch64 $(CACHE)/win-64:
	$(CONDA) --prefix $@ --platform $(@F) 'python=3.14.*=*_cp314'
