"""What the compiled parts of one model share."""

import functools
from collections import Counter

import torch

from devicemark.engine.cpu.kernels.code import Target
from devicemark.engine.cpu.kernels.pool import Pool

KINDS = {torch.float32: "float", torch.bfloat16: "bfloat", torch.float16: "half"}
# Fewer floats than this are done sooner by one thread than shared out.
WORTH_SHARING = 2**16
_ORDINARY_CLASSES = (torch.Tensor, torch.nn.Parameter)

_pool = functools.cache(Pool)


class Toolkit:
    """Activations are always float32. In bfloat16 the cache is rounded, and so are the inputs of fast products."""

    def __init__(self, target: Target, threads: int, dtype: torch.dtype) -> None:
        pool = _pool(target, threads)
        self.target, self.dtype, self.kernel, self.run = target, dtype, pool.kernel, pool.run
        # How many layers each kernel has taken over.
        self.taken: Counter[str] = Counter()
        self._workspace, self._workspace_floats = torch.empty(0), 0

    def workspace(self, floats: int) -> int:
        """The address of memory that is the caller's until the next call."""
        if floats > self._workspace_floats:
            self._workspace, self._workspace_floats = torch.empty(floats, dtype=torch.float32), floats
        return self._workspace.data_ptr()

    def agrees(self, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
        tolerance = 1e-4 if self.dtype == torch.float32 else 1e-2
        return ours.shape == theirs.shape and bool((ours - theirs).norm() <= tolerance * theirs.norm())


def sample(*shape: int) -> torch.Tensor:
    """Inputs on which to compare a kernel with torch."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether its pointer leads to its floats. A quantized tensor may claim a floating dtype, and have no memory."""
    is_dense = type(tensor) in _ORDINARY_CLASSES and tensor.is_cpu and tensor.layout == torch.strided
    return is_dense and tensor.dtype in KINDS


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """As the kernels read it: float32, with its last dimension unbroken."""
    if tensor.dtype != torch.float32 or not is_ordinary(tensor):
        raise TypeError("the kernels take ordinary float32 tensors")
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
