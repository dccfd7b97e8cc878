# Installing, the release build and the ABI record. docs/install.md describes them.
PREFIX ?= /usr/local
TOOLCHAIN_PREFIX ?= $(TOOL_CACHE)/release-glibc-2.28

.PHONY: install release check-abi record-abi test-packages
install: all ## Install under PREFIX (default: /usr/local)
	cmake --install $(BUILD) --prefix "$(PREFIX)"

release: ## Build the release packages, for glibc 2.28
	@scripts/ensure-packages python3=python3 python3-venv=python3:ensurepip
	scripts/build-release "$(TOOLCHAIN_PREFIX)" $(BUILD)/release

check-abi: set-up-and-build ## Compare the library's ABI with the record
record-abi: set-up-and-build ## Update the record of the ABI
check-abi record-abi:
	@scripts/ensure-packages python3=python3 binutils=nm abigail-tools=abidw
	python3 -B scripts/check_abi.py $(BUILD)/lib/libtutti.so $(if $(filter record-abi,$@),--update)

# The tests have no network, so what pip needs for a build is fetched first.
test-packages: check-abi release ensure-torch ## Test each kind of installation
	@scripts/ensure-packages test git=git pkgconf=pkg-config groff-base=groff \
	  gcc-mingw-w64-x86-64-win32=x86_64-w64-mingw32-gcc
	@"$(TORCH_PYTHON)" -m pip download -q -d $(BUILD)/release/work/backend scikit-build-core ninja
	TORCH_PYTHON="$(TORCH_PYTHON)" TOOLCHAIN="$(TOOLCHAIN_PREFIX)" $(TEST_ENV) \
	  python3 -B tests/integration/packages/test_packages.py -v $(PACKAGES_FLAGS)
