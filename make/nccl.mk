# Tutti's plugins inside NVIDIA's library, with no GPU. A wheel takes up to 400 MB in the build folder.
NCCL_RELEASES ?= 2.19.3 2.21.5 2.23.4 2.27.7 2.28.9 2.30.7 2.32.7
NCCL_WHEELS = $(NCCL_RELEASES:%=$(BUILD)/nccl/%/nvidia/nccl/lib/libnccl.so.2)

$(BUILD)/nccl/%/nvidia/nccl/lib/libnccl.so.2:
	@scripts/ensure-packages python3=python3 python3-pip=python3:pip
	python3 -m pip install -q --no-deps --only-binary :all: --target $(BUILD)/nccl/$* nvidia-nccl-cu12==$*

.PHONY: nccl-rig test-nccl
nccl-rig: build-tests $(NCCL_WHEELS)
	@scripts/ensure-packages mount=mount
	@cmake --build $(BUILD) -j $(JOBS) --target nccl_job

test-nccl: nccl-rig ## Run the plugins inside NVIDIA's NCCL, with no GPU; NCCL_RELEASES picks releases
	for release in $(NCCL_RELEASES); do for test in tests/nccl/test_*.py; do echo $$test $$release; done; done | \
	  $(TEST_ENV) xargs -P $(JOBS) -L 1 python3 -B
