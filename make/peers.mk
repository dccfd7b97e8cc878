# Tutti beside Open MPI, MPICH and Intel MPI. PEERS_FLAGS picks rows, sizes and rounds; "--help" lists them.
.PHONY: bench-peers
bench-peers: all
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/compare.py --build $(BUILD) --chart docs/peers.svg $(PEERS_FLAGS)
