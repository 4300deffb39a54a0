"""The Python that has vLLM, and the GPUs that it sees. It may be another environment than ours."""

import os
import re
import subprocess
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from devicemark.support.errors import DevicemarkError
from devicemark.support.process import find_python

_VARIABLE = "DEVICEMARK_VLLM_PYTHON"
_INSTALL = (
    "It needs a torch of its own, so run `python -m venv vllm && vllm/bin/pip install vllm`, "
    f"then pass --vllm-python vllm, or set ${_VARIABLE}."
)
_PROBE = """
import importlib.metadata, json
version = importlib.metadata.version("vllm")
import torch
gpus = [
    dict(name=torch.cuda.get_device_name(n), capability=torch.cuda.get_device_capability(n)[0], free=free, total=total)
    for n in range(torch.cuda.device_count()) for free, total in [torch.cuda.mem_get_info(n)]
]
print(json.dumps(dict(version=version, gpus=gpus)))
"""
# It listens on loopback only, and reports nothing to its makers.
_PRIVATE = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_DP_MASTER_IP": "127.0.0.1", "NCCL_SOCKET_IFNAME": "lo"}
_PRIVATE |= {
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# The first would serve other weights under this model's name.
_HIDDEN = ("VLLM_MODEL_REDIRECT_PATH", "VLLM_SERVER_DEV_MODE", "PYTHONPATH", "PYTHONHOME")


class Gpu(BaseModel):
    name: str
    capability: int
    free: int
    total: int


class _Probed(BaseModel):
    version: str
    gpus: list[Gpu]


@dataclass(frozen=True)
class Installation:
    python: str
    environment: dict[str, str]
    version: str
    gpus: list[Gpu]

    @property
    def is_ampere_or_later(self) -> bool:
        """bfloat16 and vLLM's batch-invariant kernels both need that."""
        return bool(self.gpus) and all(gpu.capability >= 8 for gpu in self.gpus)


def find_vllm(given: str | None, device: str | None) -> Installation:
    environment = {name: value for name, value in os.environ.items() if name not in _HIDDEN} | _PRIVATE
    environment |= _visible_gpus(device)
    python = find_python(given, _VARIABLE, f"to run vLLM in. {_INSTALL}")
    # With -P, a folder named vllm in the working directory is not taken for the package.
    asked = subprocess.run(
        [python, "-P", "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True, env=environment, errors="replace"
    )
    try:
        found = _Probed.model_validate_json(asked.stdout.strip().rpartition("\n")[2])
    except ValidationError:
        why = asked.stderr.strip().rpartition("\n")[2][:300]
        raise DevicemarkError(f"--backend vllm needs vLLM, which {python} cannot give ({why}). {_INSTALL}") from None
    if (device or "").startswith("cuda") and not found.gpus:
        raise DevicemarkError(f"vLLM's torch does not see {device}. Check NVIDIA's driver, or leave out --device.")
    return Installation(python, environment, found.version, found.gpus)


def _visible_gpus(device: str | None) -> dict[str, str]:
    if device in (None, "auto", "cuda"):
        return {}
    if not (chosen := re.fullmatch(r"cuda:(\d{1,3})", device or "")):
        raise DevicemarkError("vLLM uses every GPU that it sees. With it, use --device cuda:N or leave that out.")
    # N counts among those that are visible already.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [chosen[1]] if visible is None else visible.split(",")[int(chosen[1]) :]
    return {"CUDA_VISIBLE_DEVICES": names[0] if names else ""}
