"""What the compiled layers of one model share: the thread pool, a workspace and the dtype."""

import functools
from collections import Counter

import torch

from devicemark.engine.cpu.kernels.code import Target
from devicemark.engine.cpu.kernels.kernel import DENSE_CLASSES, FLOAT_KINDS, load_kernel
from devicemark.engine.cpu.kernels.pool import Pool

# Below this many floats, one thread is faster than the pool.
PARALLEL_THRESHOLD = 2**16

_pool = functools.cache(Pool)


class KernelContext:
    """Activations are always float32. With bfloat16, the KV cache and the inputs of bfloat16 matmuls are rounded."""

    def __init__(self, target: Target, threads: int, dtype: torch.dtype) -> None:
        self.target, self.dtype, self.pool = target, dtype, _pool(target, threads)
        # `kernel(write, *constants)` compiles a kernel on first use.
        self.kernel = functools.partial(load_kernel, self.pool)
        # How many layers of each type run on a kernel.
        self.replaced: Counter[str] = Counter()
        self._workspace, self._workspace_floats = torch.empty(0), 0

    def workspace(self, floats: int) -> torch.Tensor:
        """Temporary memory, which the next caller reuses."""
        if floats > self._workspace_floats:
            self._workspace, self._workspace_floats = torch.empty(floats, dtype=torch.float32), floats
        return self._workspace

    def multiplies_bfloat16(self, weight_dtype: torch.dtype) -> bool:
        return self.target.multiplies_bfloat16 and weight_dtype == self.dtype == torch.bfloat16

    def agrees(self, result: torch.Tensor, expected: torch.Tensor) -> bool:
        tolerance = 1e-4 if self.dtype == torch.float32 else 1e-2
        return result.shape == expected.shape and bool((result - expected).norm() <= tolerance * expected.norm())


def sample(*shape: int) -> torch.Tensor:
    """Seeded random inputs, for comparing a kernel with torch."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


def is_dense_float(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) in DENSE_CLASSES and tensor.is_cpu and tensor.layout == torch.strided
    return is_dense and tensor.dtype in FLOAT_KINDS
