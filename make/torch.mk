# The PyTorch backend. TORCH_PYTHON=python uses an interpreter that has PyTorch and NumPy already.
TORCH_PYTHON ?= $(TORCH_PREFIX)/bin/python
WITH_TORCH = $(TEST_ENV) "$(TORCH_PYTHON)"

.PHONY: ensure-torch test-torch test-torch-upstream bench-torch
ensure-torch: set-up-and-build
	@scripts/ensure-packages iproute2=ip util-linux=unshare
	@[ "$(TORCH_PYTHON)" != "$(TORCH_PREFIX)/bin/python" ] || \
	  scripts/ensure-conda "$(TORCH_PREFIX)" python=3.12 'pytorch=*=cpu_generic*'

test-torch: ensure-torch ## Test the PyTorch backend, and the Python binding with NumPy
	for test in tests/python/test_*.py tests/python/pytorch/test_*.py; do \
	  TUTTI_TEST_FORBID_SKIPS="numpy $$TUTTI_TEST_FORBID_SKIPS" $(WITH_TORCH) $$test -v || exit; \
	done

test-torch-upstream: ensure-torch ## Run PyTorch's own distributed tests on Tutti
	@[ -d $(BUILD)/expecttest ] || "$(TORCH_PYTHON)" -m pip install -q --target $(BUILD)/expecttest expecttest
	export PYTHONPATH="$(abspath $(BUILD))/expecttest"; $(WITH_TORCH) tests/python/pytorch/upstream.py $(TORCH_FLAGS)

bench-torch: ensure-torch ## Time the PyTorch backend beside Gloo
	PYTHONPATH=python TUTTI_LIBRARY="$(abspath $(BUILD))/lib/libtutti.so" "$(TORCH_PYTHON)" bench/torch_backend.py $(TORCH_FLAGS)
