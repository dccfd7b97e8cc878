# The fuzzers of make test, for longer, from a new seed and under sanitizers. Each prints how to repeat its run.
FUZZ_SEED ?= $(shell date +%s)
FUZZ_ROUNDS ?= 100000
FUZZ_BUILD ?= $(BUILD)/fuzz
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/fuzz_*.c)))

.PHONY: fuzz
fuzz: ## Run the fuzzers for longer, under sanitizers
	@scripts/ensure-packages build libraries test
	@cmake -S . -B $(FUZZ_BUILD) -DTUTTI_TESTS=ON -DTUTTI_SANITIZE=address,undefined --log-level=WARNING
	@cmake --build $(FUZZ_BUILD) -j $(JOBS) --target $(FUZZERS)
	@for fuzzer in $(FUZZERS); do \
	  NCCL_SOCKET_IFNAME=lo $(FUZZ_BUILD)/tests/$$fuzzer $(FUZZ_SEED) $(FUZZ_ROUNDS) || exit; \
	done
