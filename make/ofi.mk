# The libfabric transport: docs/libfabric.md. OFI_FLAGS goes to the script; "--help" lists what it takes.
LIBFABRIC_PREFIX ?= $(TOOL_CACHE)/libfabric-2

.PHONY: ensure-libfabric test-ofi test-verbs bench-ofi
ensure-libfabric:
	@scripts/ensure-packages build python3=python3 libfabric-dev=rdma/fabric.h
	@scripts/ensure-conda "$(LIBFABRIC_PREFIX)" 'libfabric=2'

test-ofi: ensure-libfabric ## Test libfabric's TCP providers; OFI_FLAGS=--whole runs every test that crosses hosts
	@$(MAKE) build-tests
	$(TEST_ENV) python3 -B tests/ofi/suite.py --newer "$(LIBFABRIC_PREFIX)/lib" $(OFI_FLAGS)

test-verbs: ensure-libfabric ## Test libfabric's verbs provider on soft-RoCE, in an emulator
	@$(MAKE) build-tests
	@scripts/ensure-packages qemu-system-x86=qemu-system-x86_64 busybox-static=busybox kmod=depmod
	tests/ofi/soft-roce $(BUILD)/soft-roce env $(TEST_ENV) FI_UNIVERSE_SIZE=16 \
	  python3 -B tests/ofi/suite.py --verbs --newer "$(abspath $(LIBFABRIC_PREFIX))/lib" $(OFI_FLAGS)

bench-ofi: set-up-and-build ensure-libfabric ## Time libfabric's TCP providers beside Tutti's own TCP
	python3 -B bench/ofi.py $(BUILD)/bin/tutti "$(LIBFABRIC_PREFIX)/lib" $(OFI_FLAGS)
