"""Measuring, allocating and freeing memory, and recognising out-of-memory errors."""

import contextlib
import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from devicemark.support.errors import RunStopped

_SLAB_BYTES = 2**26
_IDLE_SHARE = 0.15
_OUT_OF_MEMORY = (
    *("out of memory", "can't allocate memory", "not enough memory", "bad_alloc"),
    # Metal's and cuBLAS's messages.
    *("invalid buffer size", "insufficient memory", "status_alloc_failed"),
)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(device)[0])
    # tools/check_gpu.py runs on CUDA without psutil.
    from devicemark.support.machine import available_memory

    if device.type == "mps":
        torch.mps.empty_cache()
        # A Mac's GPU shares its memory with every other program, and torch lets it swap before raising an error.
        allowed = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        return max(0, min(allowed, available_memory()))
    return available_memory()


def device_bytes(device: torch.device) -> int | None:
    """All the memory that a GPU has. None on a CPU."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(torch.mps.recommended_max_memory()) if device.type == "mps" else None


def _pages(size: int, huge: bool) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, max(1, size), access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    if huge and sys.platform == "linux":
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def lazy_zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device, dense: bool = False) -> torch.Tensor:
    """On a CPU, a page takes memory only once it is written. A `dense` tensor gets huge pages."""
    if device.type != "cpu" or not (count := math.prod(shape)):
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.frombuffer(_pages(count * dtype.itemsize, huge=dense), dtype=dtype).view(*shape)


def discard(rows: torch.Tensor) -> None:
    """Returns the pages of each of these parts of `lazy_zeros`, where the system can. They may then read as zeros."""
    if rows.is_cpu and sys.platform == "linux" and rows.numel():
        first, size, stride = rows.data_ptr(), rows[0].nbytes, rows.stride(0) * rows.itemsize
        for start in range(first, first + len(rows) * stride, stride):
            _drop_pages(start, start + size)


def _drop_pages(start: int, end: int) -> None:
    """Only those that lie wholly in the range."""
    start += -start % mmap.PAGESIZE
    if (size := end - end % mmap.PAGESIZE - start) > 0:
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class Arena:
    """A bump allocator for weights, in huge pages where the system has them."""

    def __init__(self) -> None:
        self._rest = torch.empty(0, dtype=torch.uint8)

    def take(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._rest):
            self._rest = torch.frombuffer(_pages(size + -size % _SLAB_BYTES, huge=True), dtype=torch.uint8)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken.view(dtype).view(*shape)


class MappedFiles:
    """The address ranges of this process's memory-mapped files, such as a checkpoint's."""

    def __init__(self) -> None:
        self._ranges: list[range] = []
        with contextlib.suppress(OSError):
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, _, _, _, inode, *_ = line.split()
                if int(inode):
                    self._ranges.append(range(*(int(address, 16) for address in addresses.split(b"-"))))

    def release(self, weight: torch.Tensor) -> None:
        """Frees the pages of a weight that has been copied. A later read loads them from the file again."""
        first, last = weight.data_ptr(), weight.data_ptr() + weight.nbytes - 1
        if sys.platform == "linux" and weight.is_contiguous() and any(first in r and last in r for r in self._ranges):
            _drop_pages(first, last)


def return_freed_memory(device: torch.device) -> None:
    """glibc and MPS keep the pages of freed tensors, so without this a process grows with each new mix of sizes."""
    if device.type == "mps":
        # Emptying its cache also drops its compiled graphs, so that waits until much is held for nothing.
        idle = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
        if idle > _IDLE_SHARE * torch.mps.recommended_max_memory():
            torch.mps.empty_cache()
    elif device.type == "cpu" and sys.platform == "linux" and (trim := getattr(_libc(), "malloc_trim", None)):
        trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error).lower()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in message for sign in _OUT_OF_MEMORY)
    )


def no_memory_left() -> RunStopped:
    return RunStopped(
        "Out of memory with one sequence at a time. Free some memory and give the same command again, "
        "or use --dtype bfloat16 or a quantized GGUF."
    )
