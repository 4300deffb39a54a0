"""The recurrent layers of Qwen3.5, Mamba-2 hybrids and LFM2, for all of a step's chunks at once."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from devicemark.engine.cache import Cache, Chunk, chunk_offsets
from devicemark.engine.cpu.context import KernelContext, sample
from devicemark.engine.cpu.kernels import recurrent as kernels
from devicemark.engine.cpu.kernels.kernel import Kernel
from devicemark.engine.cpu.layers import MISMATCH_ERRORS
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.recurrent import Recurrence


class ChunkTable:
    """A step's chunks, as the kernels read them."""

    def __init__(self, cache: Cache, chunks: list[Chunk]) -> None:
        *offsets, self.tokens = chunk_offsets(chunks)
        self.cache, self.count = cache, len(chunks)
        placed = zip(offsets, chunks, strict=True)
        self.table = torch.tensor([(at, len(chunk.tokens), chunk.slot.row, chunk.position) for at, chunk in placed])

    def state(self, layer: int, kind: str, *shape: int) -> Tensor:
        return self.cache.state_for((layer, kind, 0), shape, torch.float32, self.table.device)


Mixer = Callable[[ChunkTable, Tensor], Tensor]


def _flat(weight: Tensor, count: int) -> Tensor:
    return weight.reshape(count).contiguous()


class _Convolution:
    def __init__(self, context: KernelContext, layer: int, module: Any, gated: bool) -> None:
        self.channels, _, self._size = module.weight.shape
        self._layer, self._width = layer, 3 * self.channels if gated else self.channels
        self._kernel = context.kernel(kernels.write_convolution, self.channels, self._size, gated).bind(
            weights=_flat(module.weight[:, 0].T, self.channels * self._size),
            bias=_flat(torch.zeros(self.channels) if module.bias is None else module.bias, self.channels),
        )

    def __call__(self, chunks: ChunkTable, rows: Tensor) -> Tensor:
        if rows.shape != (1, chunks.tokens, self._width):
            raise ValueError("the rows do not fit the convolution")
        result = rows.new_empty((1, chunks.tokens, self.channels))
        parts = math.ceil(self.channels / kernels.CHANNELS_PER_TASK)
        state = chunks.state(self._layer, "conv_states", parts, self._size - 1, kernels.CHANNELS_PER_TASK)
        self._kernel(chunks.count * parts, chunks=chunks.table, state=state, source=rows, result=result)
        return result


class _Scan:
    """A convolution, and then a kernel that updates each head's recurrent state."""

    def __init__(self, context: KernelContext, module: Any, shape: kernels.States, kernel: Kernel) -> None:
        self._layer, self._shape = module.layer_idx, shape
        self._convolve = _Convolution(context, module.layer_idx, module.conv1d, gated=False)
        self.channels, self.values = self._convolve.channels, shape.heads * shape.value_width
        if self.channels != self.values + 2 * shape.key_heads * shape.key_width or shape.heads % shape.key_heads:
            raise ValueError("the convolution does not fit the heads")
        a, dt_bias = _flat(-module.A_log.exp(), shape.heads), _flat(module.dt_bias, shape.heads)
        self._kernel = kernel.bind(a=a, dt_bias=dt_bias)

    def __call__(self, chunks: ChunkTable, unmixed: Tensor, gates: Tensor) -> Tensor:
        shape, mixed = self._shape, self._convolve(chunks, unmixed)
        result = mixed.new_empty((1, chunks.tokens, self.values))
        state = chunks.state(self._layer, "recurrent_states", shape.heads, shape.key_width, shape.value_width)
        tasks = chunks.count * shape.heads
        self._kernel(tasks, chunks=chunks.table, state=state, mixed=mixed, gates=gates, result=result)
        return result


def _short_convolution(context: KernelContext, module: Any, linears: dict[Any, CompiledLinear]) -> Mixer:
    convolve = _Convolution(context, module.layer_idx, module.conv, gated=True)
    in_proj, out_proj = linears[module.in_proj], linears[module.out_proj]
    return lambda chunks, hidden: out_proj(convolve(chunks, in_proj(hidden)))


def _gated_delta_net(context: KernelContext, module: Any, linears: dict[Any, CompiledLinear]) -> Mixer:
    shape = kernels.States(module.num_v_heads, module.num_k_heads, module.head_k_dim, module.head_v_dim)
    scale, epsilon = _flat(module.norm.weight, shape.value_width), module.norm.variance_epsilon
    kernel = context.kernel(kernels.write_delta_rule, shape, epsilon).bind(norm_weight=scale)
    scan = _Scan(context, module, shape, kernel)
    in_proj, out_proj = linears[module.in_proj_qkv], linears[module.out_proj]
    widths = [scan.channels, scan.values + 2 * shape.heads]
    return lambda chunks, hidden: out_proj(scan(chunks, *in_proj(hidden).split_with_sizes(widths, -1)))


def _mamba2(context: KernelContext, module: Any, linears: dict[Any, CompiledLinear]) -> Mixer:
    shape = kernels.States(module.num_heads, module.n_groups, module.ssm_state_size, module.head_dim)
    kernel = context.kernel(kernels.write_selective_scan, shape, *map(float, module.time_step_limit))
    scan = _Scan(context, module, shape, kernel.bind(d=_flat(module.D, shape.heads)))
    in_proj, out_proj = linears[module.in_proj], linears[module.out_proj]

    def mix(chunks: ChunkTable, hidden: Tensor) -> Tensor:
        gate, unmixed, steps = in_proj(hidden).split_with_sizes([scan.values, scan.channels, shape.heads], -1)
        return out_proj(module.norm(scan(chunks, unmixed, steps), gate))

    return mix


_BUILDERS = {"short convolution": _short_convolution, "gated delta net": _gated_delta_net, "mamba-2": _mamba2}


def compiled_mixer(context: KernelContext, module: Any, linears: dict[Any, CompiledLinear]) -> Mixer | None:
    """None for a layer of any other kind, which then runs transformers' own code."""
    for name, build in _BUILDERS.items():
        with suppress(KeyError, *MISMATCH_ERRORS):
            mixer = build(context, module, linears)
            hidden, cache = sample(1, 7, linears[module.out_proj].outputs), Cache(7, 1)
            slot, parts = cache.open(7), []
            for start, end in ((0, 3), (3, 4), (4, 7)):
                chunk = Chunk(slot, start, [0] * (end - start), 0)
                parts.append(mixer(ChunkTable(cache, [chunk]), hidden[:, start:end]))
            if context.agrees(torch.cat(parts, 1), module.forward(hidden)):
                context.replaced[name] += 1
                return mixer
    return None


class CompiledRecurrence(Recurrence):
    def __init__(self, mixers: dict[int, Mixer], cache: Cache, chunks: list[Chunk], states: int) -> None:
        super().__init__(cache, chunks, states, torch.device("cpu"))
        self._mixers, self._table = mixers, ChunkTable(cache, chunks)

    def mix(self, layer: int, forward: Callable[..., Tensor], hidden: Tensor) -> Tensor:
        mixer = self._mixers.get(layer)
        return mixer(self._table, hidden) if mixer else super().mix(layer, forward, hidden)
