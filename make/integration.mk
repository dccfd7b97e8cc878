# Other people's programs, run for real: srun, Open MPI, MPICH and torchrun inside network namespaces, and CuPy.
# INTEGRATION_FLAGS="-k srun" picks among the launchers.
TOOL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tutti
TORCH_PREFIX ?= $(TOOL_CACHE)/torch
CUPY_PREFIX ?= $(TOOL_CACHE)/cupy

.PHONY: test-integration test-launchers test-cupy
test-integration: test-launchers test-cupy ## Run test-launchers and test-cupy

test-launchers: set-up-and-build ## Run jobs under srun, both mpiruns and torchrun
	@scripts/ensure-launchers "$(TORCH_PREFIX)"
	PATH="$$PATH:$(TORCH_PREFIX)/bin" $(TEST_ENV) \
	  python3 -B tests/integration/test_real_launchers.py -v $(INTEGRATION_FLAGS)

# CuPy's package asks for a CUDA driver, which its NCCL binding does not use.
test-cupy: set-up-and-build ## Run CuPy on the drop-in library
	@scripts/ensure-packages python3=python3
	@CONDA_OVERRIDE_CUDA=13.0 scripts/ensure-conda "$(CUPY_PREFIX)" python=3.12 cupy-core=14
	CONDA_PREFIX="$(CUPY_PREFIX)" $(TEST_ENV) python3 -B tests/integration/test_cupy.py -v
