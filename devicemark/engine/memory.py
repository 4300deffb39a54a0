"""How much memory is free, giving it back, and running out of it."""

import ctypes
import sys

import torch

from devicemark.support.errors import RunStopped


def free_bytes(device: torch.device) -> int | None:
    """None on a CPU, whose memory is shared with everything else."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(device)[0])
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return None


def device_bytes(device: torch.device) -> int | None:
    """All the memory that a GPU has. None on a CPU."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(torch.mps.recommended_max_memory()) if device.type == "mps" else None


def return_freed_memory() -> None:
    """glibc keeps the pages of freed tensors, so without this a process grows with each new mix of sizes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    words = str(error).lower()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(sign in words for sign in ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc"))
    )


def no_memory_left() -> RunStopped:
    return RunStopped(
        "Out of memory with one sequence at a time. Free some memory and give the same command again, "
        "or use --dtype bfloat16 or a quantized GGUF."
    )
