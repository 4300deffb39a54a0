"""What the machine can do just now. A shared machine's speed drifts, so this is measured after each system."""

import time

import torch

from devicemark.support.data import Json


def measure() -> Json:
    return {"gflops": matrix_gflops(), "gb_per_second": memory_gb_per_second()}


def memory_gb_per_second() -> float:
    values = torch.ones(2**26)
    start = time.perf_counter()
    for _ in range(40):
        values.sum()
    return 40 * values.nbytes / (time.perf_counter() - start) / 1e9


def matrix_gflops() -> float:
    """The best that large float32 products reach, on torch's public kernel or on oneDNN with packed weights."""
    rows, weight = torch.randn(1024, 1024), torch.randn(2048, 1024)
    products = [lambda: torch.nn.functional.linear(rows, weight)]
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], ""))
    best = float("inf")
    for product in products * 30:
        start = time.perf_counter()
        product()
        best = min(best, time.perf_counter() - start)
    return 2 * rows.numel() * len(weight) / best / 1e9
