# CUDA on a real GPU. It installs nothing, and needs only a C compiler, CMake and Python.
GPU_PYTHON ?= python3

.PHONY: test-gpu
test-gpu: ## Test CUDA on a real GPU, with no network; GPU_FLAGS=--simulated rehearses it
	@cmake -S . -B $(BUILD) -DTUTTI_GPU_TESTS=ON $(CMAKE_FLAGS) --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)
	$(TEST_ENV) $(GPU_PYTHON) -B -u tests/gpu/real/on_gpu.py $(GPU_FLAGS)
