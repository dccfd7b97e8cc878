"""vLLM's CPU platform, with Tutti as the backend of the groups that carry tensors."""

from __future__ import annotations

from vllm.platforms.cpu import CpuPlatform

from .._torch_entry import register

register()


class TuttiCpuPlatform(CpuPlatform):
    dist_backend = "tutti"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return "tutti._vllm.communicator.TuttiCommunicator"
