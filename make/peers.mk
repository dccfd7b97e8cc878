# Tutti beside Open MPI, MPICH and Intel MPI. PEERS_FLAGS picks suites and rounds, as in "pair --rounds 9".
.PHONY: bench-peers
bench-peers: all
	@scripts/ensure-packages python3=python3 iproute2=ip util-linux=unshare
	python3 -B bench/peers/compare.py --build $(BUILD) --peers $(BUILD)/peers $(PEERS_FLAGS)
