# What a rank costs as jobs grow: measured on this machine, and counted by the verifier for a cluster.
SCALE_RANKS ?= 8 64 256
VERIFY_FLAGS ?= 4096 512

.PHONY: bench-scale verify-scale
bench-scale: set-up-and-build ## Measure what a rank costs as jobs grow
	@cmake --build $(BUILD) --target bench_scale
	@$(BUILD)/bench/scale --heading
	@for over_tcp in 0 1; do for ranks in $(SCALE_RANKS); do \
	  NCCL_SHM_DISABLE=$$over_tcp $(BUILD)/bin/tutti run -n $$ranks -- $(BUILD)/bench/scale || exit; \
	done; done

verify-scale: set-up-and-build ## Verify every schedule at 4,096 ranks
	@cmake --build $(BUILD) --target bench_demands
	$(BUILD)/bench/demands $(VERIFY_FLAGS)
