# CPython's own tests of its executor, with ewp's in its place.

.PHONY: cpython-suite debian-cpython-suite

# For an interpreter that has its `test` package.
cpython-suite: $(VENV)/has-ewp
	$(BIN)/python tests/stdlib/cpython_suite.py

# For a 3.15 that lacks it, on Debian.
DEBIAN := $(CACHE)/debian
debian-cpython-suite: $(VENV)/has-ewp $(DEBIAN)/usr
	$(BIN)/python tests/stdlib/cpython_suite.py $(DEBIAN)/usr/lib/python3.15/test

# From Debian 14, through lists of its own, so that the system's settings stay as they are.
APT := apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=$(DEBIAN) \
	-o Dir::State::Lists=$(DEBIAN)/lists -o Dir::Cache=$(DEBIAN)
$(DEBIAN)/usr:
	mkdir -p $(DEBIAN)/lists/partial
	sed 's/^Suites:.*/Suites: forky/; /^$$/q' /etc/apt/sources.list.d/debian.sources \
		> $(DEBIAN)/debian.sources
	$(APT) update
	cd $(DEBIAN) && $(APT) download libpython3.15-testsuite && dpkg-deb --extract *.deb .
