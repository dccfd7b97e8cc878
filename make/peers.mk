# Tutti beside Open MPI, MPICH and Intel MPI. PEERS_FLAGS picks rows, sizes and rounds; "--help" lists them.
.PHONY: bench-peers
bench-peers: all
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/compare.py --build $(BUILD) --chart docs/peers.svg $(PEERS_FLAGS)

# The built-in model's choice beside every forced one. MODEL_FLAGS picks collectives and ranks, as in "reduce --ranks 8".
.PHONY: bench-model
bench-model: all
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/model.py --build $(BUILD) $(MODEL_FLAGS)
