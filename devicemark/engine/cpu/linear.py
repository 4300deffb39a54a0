"""Linear layers on the matmul kernel."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from devicemark.engine.cpu.context import PARALLEL_THRESHOLD, KernelContext, is_dense_float, sample
from devicemark.engine.cpu.kernels import matmul
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS, Kernel
from devicemark.engine.cpu.weights import pack_weights
from devicemark.engine.layout import Unsupported
from devicemark.engine.memory import Arena, MappedFiles
from devicemark.engine.upcast import stored

_FUSED_LAYERS = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"),
)


class CompiledLinear:
    """One matmul for several `weights`, each [outputs, inputs]. Their results are concatenated."""

    def __init__(
        self,
        context: KernelContext,
        weights: list[Tensor],
        bias: Tensor | None,
        arena: Arena,
        files: MappedFiles,
        compress: bool = False,
    ) -> None:
        if not all(map(is_dense_float, weights)):
            raise TypeError("the kernels take dense floating-point CPU tensors")
        self._context, self.widths = context, [len(weight) for weight in weights]
        self.inputs, self.outputs = weights[0].shape[1], sum(self.widths)
        self.weights = packed = pack_weights(context, weights, arena, files, compress)
        panels, self._padded_inputs, self._panel_width = packed.shape
        self._padded_outputs, self._max_height = panels * self._panel_width, matmul.max_tile_height(context.target)
        padded_bias = torch.zeros(self._padded_outputs, dtype=torch.float32)
        padded_bias[: self.outputs] = 0 if bias is None else bias
        self.multiplies_bfloat16 = context.multiplies_bfloat16(packed.dtype)
        self._row_kind = "bfloat" if self.multiplies_bfloat16 else "float"
        multiply = context.kernel(matmul.write_matmul, FLOAT_KINDS[packed.dtype], self._row_kind, packed.is_compressed)
        self._multiply = multiply.bind(**packed.tensors, bias=padded_bias, inputs=self._padded_inputs)
        self._every_panel = torch.arange(panels)
        self._bound: dict[bool, tuple[Tensor, Kernel, Kernel]] = {}

    def __call__(self, rows: Tensor, gated: bool = False) -> Tensor:
        """`gated` rows have two halves, and stand for silu(first) * second."""
        result = self.compute_panels(rows, self._every_panel, gated)
        return result if self._padded_outputs == self.outputs else result[..., : self.outputs].contiguous()

    def compute_panels(self, rows: Tensor, panels: Tensor, gated: bool = False) -> Tensor:
        """Only those panels' outputs, side by side. The layer's last panel may end in padding."""
        *shape, width = rows.shape
        if width != (2 * self.inputs if gated else self.inputs):
            raise ValueError("the rows do not fit the layer")
        count, chosen = math.prod(shape), len(panels)
        result = rows.new_empty((*shape, chosen * self._panel_width))
        if count:
            tiles = math.ceil(count / self._max_height)
            height, (_, pack, multiply) = math.ceil(count / tiles), self._kernels(count, gated)
            parallel = count * width > PARALLEL_THRESHOLD
            pack(count, parallel=parallel, source=rows.contiguous(), rows=count, height=height)
            tasks = chosen * math.ceil(tiles / matmul.TILES_PER_TASK)
            multiply(tasks, chosen=panels, chosen_count=chosen, result=result, rows=count, height=height)
        return result

    def as_multiplied(self, rows: Tensor) -> Tensor:
        """With the rounding that the kernel gives them."""
        return rows.bfloat16().float() if self.multiplies_bfloat16 else rows

    def _kernels(self, count: int, gated: bool) -> tuple[Tensor, Kernel, Kernel]:
        """The workspace, and the two kernels that are bound to it. They are bound again only when it grows."""
        workspace = self._context.workspace(count * self._padded_inputs)
        if gated not in self._bound or self._bound[gated][0] is not workspace:
            pack = self._context.kernel(matmul.write_pack_rows, self.inputs, self._row_kind, gated)
            self._bound[gated] = workspace, pack.bind(workspace=workspace), self._multiply.bind(workspace=workspace)
        return self._bound[gated]


class _FusedLayers:
    """Layers with the same input, such as q, k and v. The first to be called computes all their results."""

    def __init__(self, fused: CompiledLinear) -> None:
        self._fused = fused
        self._input: Tensor | None = None
        self._results: dict[int, Tensor] = {}

    def part(self, nth: int) -> Callable[[Tensor], Tensor]:
        def forward(rows: Tensor) -> Tensor:
            if rows is not self._input or nth not in self._results:
                self._results = dict(enumerate(self._fused(rows).split_with_sizes(self._fused.widths, -1)))
            result = self._results.pop(nth)
            self._input = rows if self._results else None
            return result

        return forward


def is_plain_linear(module: Any) -> bool:
    from transformers.pytorch_utils import Conv1D

    is_unchanged = type(module) in (torch.nn.Linear, Conv1D) and "forward" not in vars(module)
    return is_unchanged and is_dense_float(stored(module.weight))


def replace_linear_layers(context: KernelContext, modules: list[Any], head: Any) -> dict[Any, CompiledLinear]:
    """Returns the matmul that each layer is part of. The layers' original weights are freed.

    The `head` is not compressed, since `OutputLayer` reads it to make a smaller copy.
    """
    groups = []
    for parent in modules:
        layers = {name: child for name, child in parent.named_children() if is_plain_linear(child)}
        for names in _FUSED_LAYERS:
            if all(name in layers for name in names) and _can_fuse([layers[name] for name in names]):
                groups.append([layers.pop(name) for name in names])
        groups += [[layer] for layer in layers.values()]
    linears: dict[Any, CompiledLinear] = {}
    arena, files = Arena(), MappedFiles()
    for group in groups:
        if group[0] not in linears:
            linears |= dict.fromkeys(group, _replace(context, group, arena, files, head not in group))
    return linears


def _can_fuse(layers: list[Any]) -> bool:
    return len({(layer.bias is None, layer.in_features) for layer in layers}) == 1


def _replace(
    context: KernelContext, layers: list[Any], arena: Arena, files: MappedFiles, compress: bool
) -> CompiledLinear:
    weights = [stored(layer.weight) if isinstance(layer, torch.nn.Linear) else layer.weight.T for layer in layers]
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    fused, rows = CompiledLinear(context, weights, bias, arena, files, compress), sample(3, weights[0].shape[1])
    parts = _FusedLayers(fused)
    for nth, (layer, weight) in enumerate(zip(layers, weights, strict=True)):
        layer.forward = parts.part(nth) if len(layers) > 1 else fused
        ends = [*range(len(weight))[:16], *range(len(weight))[-16:]]
        expected = linear(rows, weight[ends].float(), None if bias is None else layer.bias[ends])
        if not context.agrees(layer.forward(rows)[:, ends], expected):
            raise Unsupported("the compiled matmul differs from torch's")
        files.release(weight)
        # A model that reads the weight directly gets NaN, and so fails the self-check.
        layer.weight = torch.nn.Parameter(rows.new_full((), math.nan).expand(layer.weight.shape), False)
    context.replaced["linear"] += len(layers)
    return fused
