"""A linear layer's weights, repacked for the matmul kernel in the fewest bytes that hold them exactly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels import compression, matmul
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS
from devicemark.engine.memory import Arena, MappedFiles

_OUTPUTS_AT_ONCE = 2048
_SAMPLED_OUTPUTS = 64
# An outlier costs as much as 64 weights, so at twice this share compression would save nothing.
_MOST_OUTLIERS = 2e-3


@dataclass(frozen=True)
class PackedWeights:
    dtype: torch.dtype
    # Panels, inputs and the outputs of a panel, with padding.
    shape: tuple[int, int, int]
    # The matmul kernel's arguments.
    tensors: dict[str, Tensor]

    @property
    def is_compressed(self) -> bool:
        return "table" in self.tensors

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def unpacked(self, step: int) -> Tensor:
        """Every `step`th panel as float32 [outputs, inputs], with padding. They must not be compressed."""
        (_, inputs, width), together = self.shape, 2 if self.dtype == torch.bfloat16 else 1
        panels = self.tensors["weights"][::step].float().view(-1, inputs // together, width, together)
        return panels.transpose(1, 2).reshape(-1, inputs)


def pack_weights(
    context: KernelContext, weights: list[Tensor], arena: Arena, files: MappedFiles, compress: bool
) -> PackedWeights:
    """Each of `weights` is [outputs, inputs]. Only those that are multiplied in bfloat16 are compressed."""
    dtype, width, inputs = _smallest_exact_dtype(weights), 2 * context.target.lanes, weights[0].shape[1]
    shape = math.ceil(sum(map(len, weights)) / width), inputs + -inputs % matmul.BLOCK, width
    parts = _padded_parts(weights, dtype, shape, files)
    if compress and context.multiplies_bfloat16(dtype) and (table := _common_high_bytes(weights)) is not None:
        return PackedWeights(dtype, shape, _compressed(context, parts, shape, table, arena))
    packed, transpose = arena.take(shape, dtype), context.kernel(matmul.write_pack_weights, FLOAT_KINDS[dtype])
    for panels, rows in parts:
        transpose(len(rows) // width, source=rows, target=packed[panels], inputs=shape[1])
    return PackedWeights(dtype, shape, {"weights": packed})


def _smallest_exact_dtype(weights: list[Tensor]) -> torch.dtype:
    for dtype in (torch.bfloat16, torch.float16):
        if all(weight.dtype == dtype for weight in weights):
            return dtype
    for dtype in (torch.bfloat16, torch.float16):
        parts = (part for weight in weights for part in torch.split(weight, _OUTPUTS_AT_ONCE))
        if all(torch.equal(part.to(dtype).float(), part.float()) for part in parts):
            return dtype
    return torch.float32


def _padded_parts(
    weights: list[Tensor], dtype: torch.dtype, shape: tuple[int, int, int], files: MappedFiles
) -> Iterator[tuple[slice, Tensor]]:
    """Some panels at a time, with their rows of weights, so that a large layer is never in memory twice."""
    (_, inputs, width), starts = shape, [0, *accumulate(map(len, weights))]
    for first in range(0, starts[-1], _OUTPUTS_AT_ONCE):
        parts = [
            weight[max(0, first - start) : max(0, first + _OUTPUTS_AT_ONCE - start)]
            for weight, start in zip(weights, starts, strict=False)
        ]
        parts = [part for part in parts if len(part)]
        rows = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype).contiguous()
        if any(padding := (0, inputs - rows.shape[1], 0, -len(rows) % width)):
            rows = pad(rows, padding)
        yield slice(first // width, (first + len(rows)) // width), rows
        for part in parts:
            files.release(part)


def _common_high_bytes(weights: list[Tensor]) -> Tensor | None:
    """Zero and the commonest others, by a sample. None if they leave too many outliers."""
    step = max(1, sum(map(len, weights)) // _SAMPLED_OUTPUTS)
    sampled = torch.cat([weight[::step].bfloat16().flatten() for weight in weights])
    counts = torch.bincount(sampled.view(torch.uint8)[1::2], minlength=256)
    others = counts[1:].argsort(descending=True, stable=True)[: compression.TABLE_SIZE - 1] + 1
    table = pad(others, (1, 0))
    return table.to(torch.uint8) if counts[table].sum() >= (1 - _MOST_OUTLIERS) * len(sampled) else None


def _compressed(
    context: KernelContext,
    parts: Iterator[tuple[slice, Tensor]],
    shape: tuple[int, int, int],
    table: Tensor,
    arena: Arena,
) -> dict[str, Tensor]:
    (count, inputs, width), outliers = shape, []
    groups, has_outliers = inputs // compression.GROUP_INPUTS, torch.empty(count, inputs // 2, dtype=torch.bool)
    packed = arena.take((count, groups, compression.GROUP_BYTES), torch.uint8)
    transpose = context.kernel(matmul.write_pack_weights, "bfloat").bind(inputs=inputs)
    compress = context.kernel(compression.write_compress).bind(groups=groups, table=table)
    for panels, rows in parts:
        pairs = torch.empty_like(rows).view(-1, compression.PAIR_WEIGHTS)
        transpose(len(rows) // width, source=rows, target=pairs)
        compress(len(rows) // width, panels=pairs, target=packed[panels], has_outliers=has_outliers[panels])
        outliers.append(pairs.index_select(0, has_outliers[panels].flatten().nonzero()[:, 0]))
    return {
        "weights": packed,
        "table": table,
        "outliers": torch.cat(outliers),
        "outlier_inputs": has_outliers.nonzero()[:, 1] * 2,
        "first_outliers": pad(has_outliers.sum(1).cumsum(0), (1, 0)),
    }
