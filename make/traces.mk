# The benchmarks of docs/tracing.md.
.PHONY: bench-tracing bench-trace-reading

bench-tracing: set-up-and-build ## Time what tracing adds to a call
	@cmake --build $(BUILD) --target bench_trace_cost
	@rm -rf $(BUILD)/bench/tutti-traces
	cd $(BUILD)/bench && NCCL_SOCKET_IFNAME=lo ./trace_cost ../lib/libtutti.so ../lib/tutti/libnccl.so.2

bench-trace-reading: set-up-and-build ## Time tutti trace on a gigabyte of each kind of file
	@scripts/ensure-packages python3=python3
	python3 -B bench/trace_reading.py $(BUILD)/bin/tutti $(BUILD)
