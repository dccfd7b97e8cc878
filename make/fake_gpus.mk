# Fake GPUs. CUDA_TORCH_PYTHON is an interpreter with a CUDA build of PyTorch, which takes gigabytes to install.
CUDA_TORCH_PYTHON ?= python3

.PHONY: test-torch-cuda bench-fake-gpus
test-torch-cuda: set-up-and-build ## Run PyTorch's nccl backend on fake GPUs; needs CUDA_TORCH_PYTHON
	@scripts/ensure-packages iproute2=ip util-linux=unshare
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - $(BUILD)/bin/tutti run --fake-gpus 3 -- \
	  $(CUDA_TORCH_PYTHON) -m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1 tests/gpu/fake/torch_job.py

bench-fake-gpus: set-up-and-build ## Time fake device memory beside host memory
	@scripts/ensure-packages python3=python3
	python3 bench/fake_gpus.py $(BUILD)/bin/tutti
