"""What the machine can do just now. A shared machine's speed drifts, so this is measured after each system."""

import time
from collections.abc import Callable

import torch

_SECONDS_EACH = 0.5


def measure() -> dict[str, float]:
    return {
        "gflops": matrix_gflops(torch.float32),
        "bfloat16_gflops": matrix_gflops(torch.bfloat16),
        "gb_per_second": memory_gb_per_second(),
    }


def memory_gb_per_second() -> float:
    """One stream of reads is slower than several on many processors, so the better of both counts."""
    values, row = torch.ones(2**14, 2**13), torch.ones(2**13)
    return values.nbytes / min(_best_seconds(values.sum), _best_seconds(lambda: values @ row)) / 1e9


def matrix_gflops(dtype: torch.dtype) -> float:
    """The best that large products reach, on torch's public kernel or on oneDNN with packed weights."""
    rows, weight = torch.randn(1024, 1024, dtype=dtype), torch.randn(2048, 1024, dtype=dtype)
    seconds = _best_seconds(lambda: torch.nn.functional.linear(rows, weight))
    if torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        seconds = min(
            seconds, _best_seconds(lambda: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], ""))
        )
    return 2 * rows.numel() * len(weight) / seconds / 1e9


def _best_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _SECONDS_EACH:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
