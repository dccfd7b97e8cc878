# Tutti beside Open MPI, MPICH and Intel MPI. PEERS_FLAGS picks rows, sizes and rounds; "--help" lists them.
.PHONY: bench-peers
bench-peers: set-up-and-build ## Time Tutti beside Open MPI, MPICH and Intel MPI
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/compare.py --build $(BUILD) --chart docs/peers.svg $(PEERS_FLAGS)

# Hosts made of network namespaces. NETWORK_FLAGS picks clusters, as in "4x2@1000 --alone"; "--help" lists the rest.
.PHONY: bench-network
bench-network: ensure-torch ## Time Tutti beside Open MPI and Gloo on links of a limited rate
	@scripts/ensure-packages python3=python3 iproute2=tc mount=mount hostname=hostname
	PYTHONPATH=bench/peers python3 -B bench/network/compare_links.py --build $(BUILD) --torch-python "$(TORCH_PYTHON)" $(NETWORK_FLAGS)

# DOMAINS is the number of NUMA nodes, of caches in each, and of ranks at each cache.
.PHONY: bench-crossings
bench-crossings: set-up-and-build ## Count the data that crosses between the domains of a made-up host
	@cmake --build $(BUILD) --target bench_crossings
	$(BUILD)/bench/crossings $(DOMAINS)

# The built-in model's choice beside every forced one. MODEL_FLAGS picks collectives and ranks, as in "reduce --ranks 8".
.PHONY: bench-model
bench-model: set-up-and-build ## Time the built-in model's choice beside every forced one
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/model.py --build $(BUILD) $(MODEL_FLAGS)

# OTHER is the libtutti.so of another build, such as the last release's. AGAINST_ROUNDS is from 7 to 1000.
.PHONY: bench-against
bench-against: set-up-and-build ## Time this tree beside another build: OTHER=path/to/libtutti.so
	@[ -f "$(OTHER)" ] || { echo "Name the other build's library: make bench-against OTHER=path/to/libtutti.so" >&2; exit 2; }
	@cmake --build $(BUILD) --target bench_against
	NCCL_SOCKET_IFNAME=lo $(BUILD)/bench/against "$(abspath $(BUILD))/lib/libtutti.so" "$$(realpath "$(OTHER)")" $(AGAINST_ROUNDS)

.PHONY: bench-instructions
bench-instructions: set-up-and-build ## Count the instructions of small calls; OTHER=path/to/libtutti.so adds another build
	@scripts/ensure-packages valgrind=valgrind
	@cmake --build $(BUILD) --target bench_instructions >/dev/null
	@for library in $(abspath $(BUILD))/lib/libtutti.so $(abspath $(OTHER)); do for call in allreduce sendrecv; do \
	  profile=$(BUILD)/bench/$$call.callgrind; \
	  calls=$$(NCCL_SOCKET_IFNAME=lo valgrind -q --tool=callgrind --fair-sched=yes --toggle-collect='counted_call*' \
	    --callgrind-out-file=$$profile $(BUILD)/bench/instructions $$library $$call) || exit; \
	  awk -v calls=$$calls -v what="$$call of 8 bytes in $$library" \
	    '/^totals:/ { printf "%6.0f instructions for each %s\n", $$2 / calls, what }' $$profile; \
	done; done
