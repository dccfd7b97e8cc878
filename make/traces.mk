# The benchmarks of docs/tracing.md.
.PHONY: bench-tracing bench-trace-reading

bench-tracing: set-up-and-build ## Time what tracing adds to a call
	@cmake --build $(BUILD) --target bench_trace_cost
	@rm -rf $(BUILD)/bench/tutti-traces
	cd $(BUILD)/bench && NCCL_SOCKET_IFNAME=lo ./trace_cost ../lib/libtutti.so ../lib/tutti/libnccl.so.2

# A million records, from a real job.
bench-trace-reading: set-up-and-build ## Time tutti trace on a million records
	@scripts/ensure-packages time=/usr/bin/time
	@rm -rf $(BUILD)/bench/million
	NCCL_SOCKET_IFNAME=lo TUTTI_TRACE=$(BUILD)/bench/million $(BUILD)/bin/tutti bench -n 2 -e 4K --iters 25000 >/dev/null
	/usr/bin/time -f 'summary: %e s, %M KiB' $(BUILD)/bin/tutti trace $(BUILD)/bench/million | sed -n 1p
	/usr/bin/time -f 'with --merge and --html: %e s, %M KiB' $(BUILD)/bin/tutti trace $(BUILD)/bench/million \
	  --merge $(BUILD)/bench/million/merged.json --html $(BUILD)/bench/million/report.html >/dev/null
	@rm -r $(BUILD)/bench/million
