# The entry points. CMake does the building; make/ has the longer suites and benchmarks.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

# What a Python test needs when CTest does not run it.
TEST_ENV = TUTTI_BUILD="$(abspath $(BUILD))" PYTHONPATH="$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}"

.PHONY: all set-up-and-build bench test build-tests clean help

all:
	@scripts/ensure-packages --check build
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)

# Tests and benchmarks depend on this, so that they work on a bare machine.
set-up-and-build:
	@scripts/ensure-packages build
	@$(MAKE) all

bench: set-up-and-build
	$(BUILD)/bin/tutti bench allreduce -n 2

build-tests:
	@scripts/ensure-packages build test
	@$(MAKE) all CMAKE_FLAGS="-DTUTTI_TESTS=ON $(CMAKE_FLAGS)"

test: build-tests
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_FLAGS)

clean:
	rm -rf $(BUILD)

include $(wildcard make/*.mk)
