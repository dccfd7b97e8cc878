# The tuners' decision time, the speed of tutti results, the error rates of tutti tune, and the measurements behind the sample model.
.PHONY: bench-tuners bench-results bench-tune sample-model
bench-tuners: set-up-and-build ## Time the tuner plugins' decisions
	@cmake --build $(BUILD) --target bench_tuner_decision
	$(BUILD)/bench/tuner_decision $(BUILD)/lib

# 100 MB of tables, and of tables amid the TUNING log, beside a program that only splits the same lines into fields.
bench-results: set-up-and-build ## Time tutti results on 100 MB
	@for level in WARN INFO; do \
	  NCCL_SOCKET_IFNAME=lo NCCL_DEBUG=$$level NCCL_DEBUG_SUBSYS=TUNING $(BUILD)/bin/tutti bench -e 1M --iters 5 -w 0 \
	    > $(BUILD)/one.log || exit; \
	  awk '{ text = text $$0 "\n" } END { for (n = 0; n < 1e8; n += length(text)) printf "%s", text }' \
	    $(BUILD)/one.log > $(BUILD)/large.log; \
	  bash -c "TIMEFORMAT='NCCL_DEBUG=$$level, tutti results: %R s'; time $(BUILD)/bin/tutti results $(BUILD)/large.log | wc -l; \
	    TIMEFORMAT='  awk: %R s'; time awk '{ n += NF }' $(BUILD)/large.log"; \
	done; rm $(BUILD)/one.log $(BUILD)/large.log

bench-tune: set-up-and-build ## Count the errors of tutti tune on simulated sweeps
	@scripts/ensure-packages python3=python3
	$(TEST_ENV) python3 -B tests/cli/tune_error_rates.py $(BUILD)/bin/tutti

# Ranks x nodes. Ranks with different host ids talk over TCP, as nodes would. Delete the folder to measure afresh.
SAMPLE_CLUSTERS := 2x1 3x1 4x1 6x1 4x2 6x2 6x3
SAMPLE_SWEEPS := $(BUILD)/sample-sweeps
sample-model: set-up-and-build ## Measure and rewrite plugins/model/sample.model
	@for cluster in $(SAMPLE_CLUSTERS); do \
	  ranks=$${cluster%x*} nodes=$${cluster#*x}; \
	  $(BUILD)/bin/tutti sweep -o $(SAMPLE_SWEEPS)/$$cluster --channels -1 $$([ $$nodes = 1 ] || echo --protocols simple) -- \
	    $(BUILD)/bin/tutti run -n $$ranks --bind -- sh -c "NCCL_HOSTID=node\$$((RANK * $$nodes / $$ranks)) \
	      exec $(BUILD)/bin/tutti bench -b 16 -e 1M -f 4 --iters 20 -c 0 --csv -" > /dev/null || exit; \
	done
	$(BUILD)/bin/tutti tune $(SAMPLE_SWEEPS) --model plugins/model/sample.model
