# srun, Open MPI, MPICH and torchrun, run for real inside network namespaces. INTEGRATION_FLAGS="-k srun" picks tests.
TORCH_PREFIX ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tutti/torch

.PHONY: test-integration
test-integration: all
	@scripts/ensure-launchers "$(TORCH_PREFIX)"
	PATH="$$PATH:$(TORCH_PREFIX)/bin" TUTTI_BUILD="$(abspath $(BUILD))" \
	  python3 -B tests/integration/test_real_launchers.py -v $(INTEGRATION_FLAGS)
