"""vLLM's platform plugin. vLLM imports this whenever it starts, so it loads nothing unless asked to."""

from __future__ import annotations

import os


def choose_platform() -> str | None:
    return None if os.environ.get("TUTTI_VLLM", "0") in ("", "0") else "tutti._vllm.platform.TuttiCpuPlatform"
