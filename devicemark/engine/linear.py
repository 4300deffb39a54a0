"""Faster float32 linear layers on a CPU, with the same weights and float32 arithmetic.

A small step is bound by reading the weights. Those that came from 16-bit files fit float16 exactly once scaled by a
power of two, and FBGEMM multiplies from that form. Others are packed for oneDNN. Both are private operators, so
whatever they refuse stays on torch's public `linear`.
"""

import functools
import math
import os
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

Tensor = torch.Tensor
Product = Callable[[Tensor], Tensor]
_READ_THE_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))

# oneDNN, and torch's layer over it, each keep the kernels of 1,024 shapes. A long run meets that many, and they take
# most of a gigabyte. One step's shapes are enough. Both read the setting at their first use.
for _capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_capacity, "32")


def _half_width(weight: Tensor, bias: Tensor | None) -> Product:
    scale = 2.0 ** (15 - math.frexp(weight.abs().max().item())[1])
    scaled = weight * scale
    if not torch.equal(scaled.half().float(), scaled):
        raise ValueError("float16 would round these weights")
    packed = torch.ops.quantized.linear_prepack_fp16(scaled, None if bias is None else bias * scale)
    multiply, unscale = torch.ops.quantized.linear_dynamic_fp16, torch.tensor(1 / scale)
    return lambda rows: multiply(rows, packed).mul_(unscale)


def one_dnn_product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return product


@functools.cache
def has_one_dnn() -> bool:
    rows, weight = torch.arange(6.0).view(2, 3), torch.arange(12.0).view(3, 4)
    try:
        return torch.equal(one_dnn_product(rows, weight.T), rows @ weight)
    except (AttributeError, RuntimeError):
        return False


def _one_dnn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return lambda rows: one_dnn_product(rows, packed, bias)


def _product(weight: Tensor, bias: Tensor | None) -> tuple[str, Product] | None:
    kernels = {"fbgemm": _half_width, "onednn": _one_dnn} if weight.dtype == torch.float32 else {"onednn": _one_dnn}
    for name, pack in kernels.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                product = pack(weight, bias)
                product(weight.new_zeros(1, 2, weight.shape[1]))
            return name, product
        except (AttributeError, RuntimeError, ValueError):
            continue
    return None


class _Fused:
    """Sibling layers as one product. The first to be called computes all their results."""

    def __init__(self, product: Product, widths: list[int]) -> None:
        self._product, self._widths = product, widths
        self._input: Tensor | None = None
        self._results: dict[int, Tensor] = {}

    def part(self, nth: int) -> Product:
        def forward(rows: Tensor) -> Tensor:
            if rows is not self._input or nth not in self._results:
                self._results = dict(enumerate(self._product(rows).split_with_sizes(self._widths, -1)))
            result = self._results.pop(nth)
            self._input = rows if self._results else None
            return result

        return forward


def pack_linear_layers(model: Any) -> dict[str, int]:
    """Returns how many layers each kernel took. The model's own copy of their weights is given up."""
    taken: Counter[str] = Counter()
    for parent in list(model.modules()):
        layers = {name: child for name, child in parent.named_children() if _can_pack(child)}
        for names in _READ_THE_SAME_INPUT:
            if all(name in layers for name in names) and len({layers[name].bias is None for name in names}) == 1:
                _pack([layers.pop(name) for name in names], taken)
        for layer in layers.values():
            _pack([layer], taken)
    return dict(taken)


def _can_pack(module: Any) -> bool:
    from transformers.pytorch_utils import Conv1D

    return type(module) in (torch.nn.Linear, Conv1D) and "forward" not in vars(module)


def _pack(layers: list[Any], taken: Counter[str]) -> None:
    weights = [layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T for layer in layers]
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    chosen = _product(torch.cat(weights) if len(layers) > 1 else weights[0].contiguous(), bias)
    if chosen is None:
        return
    taken[chosen[0]] += len(layers)
    fused = _Fused(chosen[1], [len(weight) for weight in weights])
    for nth, layer in enumerate(layers):
        layer.forward = fused.part(nth) if len(layers) > 1 else chosen[1]
        # A model that reads the weight itself gets NaN, and so fails the self-check.
        layer.weight = torch.nn.Parameter(layer.weight.new_full((), math.nan).expand_as(layer.weight), False)
