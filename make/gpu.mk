# CUDA on a real GPU. It installs nothing; where there is no CMake, it uses a build that `make test` made elsewhere.
GPU_PYTHON ?= python3

.PHONY: test-gpu
test-gpu: ## Test CUDA on a real GPU
	@if command -v cmake >/dev/null && [ ! -x $(BUILD)/tests/test_cuda ]; then \
	  cmake -S . -B $(BUILD) -DTUTTI_TESTS=ON $(CMAKE_FLAGS) --log-level=WARNING && cmake --build $(BUILD) -j $(JOBS); fi
	$(TEST_ENV) $(GPU_PYTHON) -B tests/gpu/real/on_gpu.py $(GPU_FLAGS)
