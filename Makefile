# The entry points. CMake does the building; make/ has the longer suites and benchmarks.
# make help lists each target that has a comment after two # signs.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

# What a Python test needs when CTest does not run it.
TEST_ENV = TUTTI_BUILD="$(abspath $(BUILD))" PYTHONPATH="$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}"

.PHONY: all set-up-and-build bench test build-tests clean help

all: ## Build the libraries and the command; installs nothing (the default)
	@scripts/ensure-packages --check build
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)

# Tests and benchmarks depend on this, so that they work on a bare machine.
set-up-and-build:
	@scripts/ensure-packages build libraries
	@$(MAKE) all

bench: set-up-and-build ## Time and check an AllReduce between two ranks
	$(BUILD)/bin/tutti bench allreduce -n 2

build-tests: ## Build the tests without running them
	@scripts/ensure-packages build libraries test
	@$(MAKE) all CMAKE_FLAGS="-DTUTTI_TESTS=ON $(CMAKE_FLAGS)"

test: build-tests ## Run the tests; CTEST_FLAGS="-L api" or "-R groups" picks some
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure $(CTEST_FLAGS)

clean: ## Remove the build folder
	rm -rf $(BUILD)

help: ## List the targets
	@awk -F ':.* ## ' '/^[a-z0-9-]+:.* ## / { printf "  %-20s %s\n", $$1, $$2 }' $(MAKEFILE_LIST) | LC_ALL=C sort

include $(wildcard make/*.mk)
