# The long tests and the benchmarks of docs/failures.md and docs/numerics.md.
.PHONY: test-chaos test-cycles bench-detection bench-determinism

ROUNDS ?= 1000
SEED ?= 1
CYCLES ?= 10000

test-chaos: build-tests ## Inject random faults, for ROUNDS rounds from SEED
	$(BUILD)/tests/test_chaos $(ROUNDS) $(SEED)

test-cycles: build-tests ## Make and end CYCLES communicators, and look for leaks
	$(BUILD)/tests/test_cycles $(CYCLES)

bench-detection: build-tests ## Time how soon ranks learn of a death or a disagreement
	@cmake --build $(BUILD) --target bench_detection
	$(BUILD)/bench/detection $(TRIALS)

bench-determinism: set-up-and-build ## Time what TUTTI_DETERMINISTIC costs
	@scripts/ensure-packages python3=python3
	python3 bench/determinism.py $(BUILD)/bin/tutti
