# The long tests and the benchmarks of docs/failures.md and docs/numerics.md.
.PHONY: test-chaos test-cycles bench-detection bench-determinism

ROUNDS ?= 1000
SEED ?= 1
CYCLES ?= 10000

test-chaos: build-tests
	$(BUILD)/tests/test_chaos $(ROUNDS) $(SEED)

test-cycles: build-tests
	$(BUILD)/tests/test_cycles $(CYCLES)

bench-detection: build-tests
	@cmake --build $(BUILD) --target bench_detection
	$(BUILD)/bench/detection $(TRIALS)

bench-determinism: set-up-and-build
	@scripts/ensure-packages python3=python3
	python3 bench/determinism.py $(BUILD)/bin/tutti
