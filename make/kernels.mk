# The reduction kernels: their speed, and the instruction sets that this machine may lack. See docs/numerics.md.
TYPES_OPERATORS ?= sum max avg
# qemu-user has no subreapers and cannot start threads after a fork from several, which other suites need.
AARCH64_TESTS ?= test_kernels test_transports test_collectives

.PHONY: bench-types test-aarch64 test-avx512
bench-types: set-up-and-build ## Time AllReduce in each data type
	@cmake --build $(BUILD) --target bench_types
	NCCL_SOCKET_IFNAME=lo $(BUILD)/bin/tutti run -n 2 -- $(BUILD)/bench/types $(TYPES_OPERATORS)

test-aarch64: ## Test the AArch64 build in an emulator
	@scripts/ensure-packages build test gcc-aarch64-linux-gnu=aarch64-linux-gnu-gcc \
	  libc6-dev-arm64-cross=/usr/aarch64-linux-gnu/include/stdio.h qemu-user=qemu-aarch64
	tests/unit/emulated/aarch64 $(BUILD)/aarch64 $(AARCH64_TESTS)

test-avx512: ## Test the AVX-512 kernels in an emulator
	@scripts/ensure-packages build test bochs=bochs bochsbios=bochs bochs-term=bochs vgabios=bochs
	tests/unit/emulated/avx512 $(BUILD)/avx512
