# The entry points. CMake does the building; make/ has the longer suites and benchmarks.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

# What a Python test needs when CTest does not run it.
TEST_ENV = TUTTI_BUILD="$(abspath $(BUILD))" PYTHONPATH="$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}"

.PHONY: all bench test build-tests clean

all:
	@scripts/ensure-packages build
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)

bench: all
	$(BUILD)/bin/tutti bench allreduce -n 2

build-tests:
	@scripts/ensure-packages build test
	@$(MAKE) all CMAKE_FLAGS="-DTUTTI_TESTS=ON $(CMAKE_FLAGS)"

test: build-tests
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_FLAGS)

clean:
	rm -rf $(BUILD)

include $(wildcard make/*.mk)
