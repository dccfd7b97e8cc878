# What CI runs beside `make test`.
.PHONY: test-asan test-tsan test-clang lint lint-format lint-c lint-python format

C_FILES = $(shell git ls-files -co --exclude-standard '*.c' '*.h')
VENV = $(BUILD)/venv

test-asan: ## Run the tests under AddressSanitizer and UBSan
	@$(MAKE) test BUILD=$(BUILD)/asan CMAKE_FLAGS="-DTUTTI_SANITIZE=address,undefined $(CMAKE_FLAGS)"

test-tsan: ## Run the tests that have threads under ThreadSanitizer
	@$(MAKE) test BUILD=$(BUILD)/tsan CMAKE_FLAGS="-DTUTTI_SANITIZE=thread $(CMAKE_FLAGS)"

test-clang: ## Build everything with Clang, and run the unit tests
	@scripts/ensure-packages clang=clang
	@$(MAKE) test BUILD=$(BUILD)/clang CMAKE_FLAGS="-DCMAKE_C_COMPILER=clang $(CMAKE_FLAGS)" CTEST_FLAGS="-L unit"
	@cmake --build $(BUILD)/clang -j $(JOBS) --target benchmarks

$(VENV)/bin/ruff:
	@scripts/ensure-packages python3=python3 python3-venv=python3:ensurepip
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install -q ruff==0.17.8 mypy==2.5.0

lint: lint-format lint-python lint-c ## Run the three lints below, and check the folders' dependencies
	scripts/check-layers

lint-format: ## Check the layout of the C files
	@scripts/ensure-packages lint
	@clang-format --dry-run --Werror $(C_FILES)

lint-python: $(VENV)/bin/ruff ## Run ruff and mypy
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy --strict --cache-dir $(BUILD)/mypy $(shell git ls-files -co --exclude-standard '*.py' ':!tests')

# Files that the tests compile for themselves get a neighbour's flags and these folders. The analyzer's budget for
# each function is cut to a fifth, which keeps the run to a few minutes.
lint-c: build-tests ## Run clang-tidy
	@scripts/ensure-packages lint
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 1 clang-tidy -p $(BUILD) --quiet \
	  --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-ignored-optimization-argument \
	  --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes=45000 \
	  --extra-arg=-fno-caret-diagnostics --extra-arg=-I$(CURDIR)/include --extra-arg=-I$(CURDIR)/include/tutti

format: $(VENV)/bin/ruff ## Fix the layout of the C and Python files
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format .
