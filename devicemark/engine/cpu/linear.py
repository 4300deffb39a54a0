"""Linear layers on the compiled product, from weights that are laid out for it in as few bits as hold them exactly."""

import functools
import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import linear, pad

from devicemark.engine.anatomy import Unsupported
from devicemark.engine.cpu.kernels import product
from devicemark.engine.cpu.toolkit import KINDS, WORTH_SHARING, Toolkit, is_ordinary, readable, sample
from devicemark.engine.memory import Arena, MappedFiles
from devicemark.engine.narrow import held

Tensor = torch.Tensor
_READ_THE_SAME_INPUT = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"),
)
_OUTPUTS_AT_ONCE = 2048


class Product:
    """The results of `weights`, each [outputs, inputs], side by side."""

    def __init__(
        self, toolkit: Toolkit, weights: list[Tensor], bias: Tensor | None, arena: Arena, files: MappedFiles
    ) -> None:
        if not all(map(is_ordinary, weights)):
            raise TypeError("the kernels take ordinary floating tensors")
        self._toolkit, self.widths = toolkit, [len(weight) for weight in weights]
        self.inputs, self.outputs, panel = weights[0].shape[1], sum(self.widths), 2 * toolkit.target.lanes
        self._panels, self._padded_inputs = math.ceil(self.outputs / panel), self.inputs + -self.inputs % product.BLOCK
        self._padded_outputs, self._tallest = self._panels * panel, product.tallest_tile(toolkit.target)
        dtype = _narrowest(weights)
        self.weights = arena.take((self._panels, self._padded_inputs, panel), dtype)
        self._lay_out(weights, files)
        self._bias = torch.zeros(self._padded_outputs, dtype=torch.float32)
        self._bias[: self.outputs] = 0 if bias is None else bias
        rounds = toolkit.target.multiplies_bfloat16 and dtype == toolkit.dtype == torch.bfloat16
        row_kind = "bfloat" if rounds else "float"
        self._multiply = toolkit.kernel(product.write_product, KINDS[dtype], row_kind)
        self._arrange = functools.partial(toolkit.kernel, product.write_arrange, self.inputs, row_kind)
        self._addresses = self.weights.data_ptr(), self._bias.data_ptr()

    def __call__(self, rows: Tensor, gated: bool = False) -> Tensor:
        """`gated` rows have two halves, and stand for silu(first) * second."""
        toolkit, rows = self._toolkit, readable(rows).contiguous()
        *shape, width = rows.shape
        if width != (2 * self.inputs if gated else self.inputs):
            raise ValueError("the rows do not fit the layer")
        result = rows.new_empty((*shape, self._padded_outputs))
        if count := math.prod(shape):
            tiles = math.ceil(count / self._tallest)
            height, arranged = math.ceil(count / tiles), toolkit.workspace(count * self._padded_inputs)
            shared = count * width > WORTH_SHARING
            toolkit.run(self._arrange(gated), count, rows.data_ptr(), width, arranged, count, height, shared=shared)
            tasks = self._panels * math.ceil(tiles / product.TILES_PER_TASK)
            sizes = count, height, self._padded_inputs, self._panels
            toolkit.run(self._multiply, tasks, arranged, *self._addresses, result.data_ptr(), *sizes)
        return result if self._padded_outputs == self.outputs else result[..., : self.outputs].contiguous()

    def _lay_out(self, weights: list[Tensor], files: MappedFiles) -> None:
        panel, dtype, starts = self.weights.shape[2], self.weights.dtype, [0, *accumulate(self.widths)]
        for first in range(0, self.outputs, _OUTPUTS_AT_ONCE):
            parts = [
                weight[max(0, first - start) : max(0, first + _OUTPUTS_AT_ONCE - start)]
                for weight, start in zip(weights, starts, strict=False)
            ]
            parts = [part for part in parts if len(part)]
            rows = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype).contiguous()
            if any(padding := (0, self._padded_inputs - self.inputs, 0, -len(rows) % panel)):
                rows = pad(rows, padding)
            self._toolkit.run(
                self._toolkit.kernel(product.write_lay_out, "half" if dtype == torch.float16 else "i32"),
                len(rows) // panel,
                *(rows.data_ptr(), self.weights[first // panel].data_ptr()),
                self._padded_inputs // 2 if dtype == torch.bfloat16 else self._padded_inputs,
            )
            for part in parts:
                files.release(part)


def _narrowest(weights: list[Tensor]) -> torch.dtype:
    for dtype in (torch.bfloat16, torch.float16):
        if all(weight.dtype == dtype for weight in weights):
            return dtype
    for dtype in (torch.bfloat16, torch.float16):
        parts = (part for weight in weights for part in torch.split(weight, _OUTPUTS_AT_ONCE))
        if all(torch.equal(part.to(dtype).float(), part.float()) for part in parts):
            return dtype
    return torch.float32


class _Siblings:
    """Layers that read one input. The first to be called computes all their results."""

    def __init__(self, whole: Product) -> None:
        self._whole = whole
        self._input: Tensor | None = None
        self._results: dict[int, Tensor] = {}

    def part(self, nth: int) -> Callable[[Tensor], Tensor]:
        def forward(rows: Tensor) -> Tensor:
            if rows is not self._input or nth not in self._results:
                self._results = dict(enumerate(self._whole(rows).split_with_sizes(self._whole.widths, -1)))
            result = self._results.pop(nth)
            self._input = rows if self._results else None
            return result

        return forward


def is_plain_linear(module: Any) -> bool:
    from transformers.pytorch_utils import Conv1D

    is_unchanged = type(module) in (torch.nn.Linear, Conv1D) and "forward" not in vars(module)
    return is_unchanged and is_ordinary(held(module.weight))


def take_linear_layers(toolkit: Toolkit, modules: list[Any]) -> dict[Any, Product]:
    """Returns the product that each layer is now part of. The model's own copy of the weights is given up."""
    groups = []
    for parent in modules:
        layers = {name: child for name, child in parent.named_children() if is_plain_linear(child)}
        for names in _READ_THE_SAME_INPUT:
            if all(name in layers for name in names) and _can_join([layers[name] for name in names]):
                groups.append([layers.pop(name) for name in names])
        groups += [[layer] for layer in layers.values()]
    products: dict[Any, Product] = {}
    arena, files = Arena(), MappedFiles()
    for group in groups:
        if group[0] not in products:
            products |= dict.fromkeys(group, _take(toolkit, group, arena, files))
    return products


def _can_join(layers: list[Any]) -> bool:
    return len({(layer.bias is None, layer.in_features) for layer in layers}) == 1


def _take(toolkit: Toolkit, layers: list[Any], arena: Arena, files: MappedFiles) -> Product:
    weights = [held(layer.weight) if isinstance(layer, torch.nn.Linear) else layer.weight.T for layer in layers]
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    whole, rows = Product(toolkit, weights, bias, arena, files), sample(3, weights[0].shape[1])
    siblings = _Siblings(whole)
    for nth, (layer, weight) in enumerate(zip(layers, weights, strict=True)):
        layer.forward = siblings.part(nth) if len(layers) > 1 else whole
        ends = [*range(len(weight))[:16], *range(len(weight))[-16:]]
        expected = linear(rows, weight[ends].float(), None if bias is None else layer.bias[ends])
        if not toolkit.agrees(layer.forward(rows)[:, ends], expected):
            raise Unsupported("the compiled product differs from torch's")
        files.release(weight)
        # A model that reads the weight itself gets NaN, and so fails the self-check.
        layer.weight = torch.nn.Parameter(rows.new_full((), math.nan).expand(layer.weight.shape), False)
    toolkit.taken["linear"] += len(layers)
    return whole
