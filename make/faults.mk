# The long tests and the benchmarks of docs/failures.md and docs/numerics.md.
.PHONY: test-random test-chaos test-cycles bench-detection bench-determinism

ROUNDS ?= 1000
SEED ?= 1
CYCLES ?= 10000

PROGRAMS ?= 20000
AT_ONCE ?= 4

test-random: build-tests ## Run PROGRAMS random programs from SEED, a quarter of them with a fault
	seq $(SEED) 250 $$(($(SEED) + $(PROGRAMS) - 1)) | xargs -P $(AT_ONCE) -n 1 $(BUILD)/tests/test_random_programs 250 \
	  > $(BUILD)/random.log
	@awk '/^ *[0-9]+ / { count = $$1; $$1 = ""; sum[$$0] += count } END { for (what in sum) print sum[what] what }' \
	  $(BUILD)/random.log | sort -rn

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
