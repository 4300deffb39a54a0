"""The recurrent layers of Qwen3.5, Mamba-2 hybrids and LFM2, for all of a step's chunks at once."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from typing import Any

import torch

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu.kernels import recurrent as kernels
from devicemark.engine.cpu.layers import MISFITS
from devicemark.engine.cpu.linear import Product
from devicemark.engine.cpu.toolkit import Toolkit, readable, sample
from devicemark.engine.recurrent import Recurrence

Tensor = torch.Tensor


class Chunks:
    """A step's chunks, as the kernels read them."""

    def __init__(self, cache: Cache, chunks: list[Chunk]) -> None:
        offsets = accumulate((len(chunk.tokens) for chunk in chunks), initial=0)
        self.cache, self.count, self.tokens = cache, len(chunks), sum(len(chunk.tokens) for chunk in chunks)
        self.table = torch.tensor(
            [
                (at, len(chunk.tokens), chunk.slot.row, chunk.position)
                for chunk, at in zip(chunks, offsets, strict=False)
            ]
        )

    def with_state(self, layer: int, kind: str, *shape: int) -> tuple[int, int]:
        """The first two arguments of every recurrent kernel."""
        state = self.cache.state_for((layer, kind, 0), shape, torch.float32, self.table.device)
        return self.table.data_ptr(), state.data_ptr()


Mixer = Callable[[Chunks, Tensor], Tensor]


def _floats(weight: Tensor, count: int) -> Tensor:
    return readable(weight).reshape(count).contiguous()


class _Convolution:
    def __init__(self, toolkit: Toolkit, layer: int, module: Any, gated: bool) -> None:
        self._toolkit, self._layer = toolkit, layer
        self.channels, _, self._taps = module.weight.shape
        self._width = 3 * self.channels if gated else self.channels
        self._weights = _floats(module.weight[:, 0].T, self.channels * self._taps)
        self._bias = _floats(torch.zeros(self.channels) if module.bias is None else module.bias, self.channels)
        self._kernel = toolkit.kernel(kernels.write_convolution, self.channels, self._taps, gated)

    def __call__(self, chunks: Chunks, rows: Tensor) -> Tensor:
        if rows.shape != (1, chunks.tokens, self._width):
            raise ValueError("the rows do not fit the convolution")
        result = rows.new_empty((1, chunks.tokens, self.channels))
        parts = math.ceil(self.channels / kernels.CHANNELS_PER_TASK)
        self._toolkit.run(
            self._kernel,
            chunks.count * parts,
            *chunks.with_state(self._layer, "conv_states", parts, self._taps - 1, kernels.CHANNELS_PER_TASK),
            *(rows.data_ptr(), rows.stride(1), self._weights.data_ptr(), self._bias.data_ptr(), result.data_ptr()),
        )
        return result


class _Scan:
    """A convolution, and then a kernel that carries each head's state on."""

    def __init__(self, toolkit: Toolkit, module: Any, shape: kernels.States, last_weight: Tensor, *kernel: Any) -> None:
        self._toolkit, self._layer, self._shape = toolkit, module.layer_idx, shape
        self._convolve = _Convolution(toolkit, module.layer_idx, module.conv1d, gated=False)
        self.channels, self.values = self._convolve.channels, shape.heads * shape.value_width
        if self.channels != self.values + 2 * shape.key_heads * shape.key_width or shape.heads % shape.key_heads:
            raise ValueError("the convolution does not fit the heads")
        self._weights = _floats(-module.A_log.exp(), shape.heads), _floats(module.dt_bias, shape.heads), last_weight
        self._kernel = toolkit.kernel(*kernel)

    def __call__(self, chunks: Chunks, unmixed: Tensor, gates: Tensor) -> Tensor:
        shape, mixed = self._shape, self._convolve(chunks, unmixed)
        result = mixed.new_empty((1, chunks.tokens, self.values))
        self._toolkit.run(
            self._kernel,
            chunks.count * shape.heads,
            *chunks.with_state(self._layer, "recurrent_states", shape.heads, shape.key_width, shape.value_width),
            *(mixed.data_ptr(), gates.data_ptr(), gates.stride(1)),
            *map(Tensor.data_ptr, (*self._weights, result)),
        )
        return result


def _short_convolution(toolkit: Toolkit, module: Any, products: dict[Any, Product]) -> Mixer:
    convolve = _Convolution(toolkit, module.layer_idx, module.conv, gated=True)
    project, finish = products[module.in_proj], products[module.out_proj]
    return lambda chunks, hidden: finish(convolve(chunks, project(hidden)))


def _gated_delta_net(toolkit: Toolkit, module: Any, products: dict[Any, Product]) -> Mixer:
    shape = kernels.States(module.num_v_heads, module.num_k_heads, module.head_k_dim, module.head_v_dim)
    scale, epsilon = _floats(module.norm.weight, shape.value_width), module.norm.variance_epsilon
    scan = _Scan(toolkit, module, shape, scale, kernels.write_delta_rule, shape, epsilon)
    project, finish = products[module.in_proj_qkv], products[module.out_proj]
    widths = [scan.channels, scan.values + 2 * shape.heads]
    return lambda chunks, hidden: finish(scan(chunks, *project(hidden).split_with_sizes(widths, -1)))


def _mamba2(toolkit: Toolkit, module: Any, products: dict[Any, Product]) -> Mixer:
    shape = kernels.States(module.num_heads, module.n_groups, module.ssm_state_size, module.head_dim)
    skips, (least, greatest) = _floats(module.D, shape.heads), module.time_step_limit
    scan = _Scan(toolkit, module, shape, skips, kernels.write_selective_scan, shape, float(least), float(greatest))
    project, finish = products[module.in_proj], products[module.out_proj]

    def mix(chunks: Chunks, hidden: Tensor) -> Tensor:
        gate, unmixed, steps = project(hidden).split_with_sizes([scan.values, scan.channels, shape.heads], -1)
        return finish(module.norm(scan(chunks, unmixed, steps), gate))

    return mix


_KINDS = {"short convolution": _short_convolution, "gated delta net": _gated_delta_net, "mamba-2": _mamba2}


def compiled_mixer(toolkit: Toolkit, module: Any, products: dict[Any, Product]) -> Mixer | None:
    """None for a layer of any other kind, which then runs as transformers has it."""
    for name, build in _KINDS.items():
        with suppress(KeyError, *MISFITS):
            mixer = build(toolkit, module, products)
            hidden, cache = sample(1, 7, products[module.out_proj].outputs), Cache(7, 1)
            slot, parts = cache.open(7), []
            for start, end in ((0, 3), (3, 4), (4, 7)):
                parts.append(mixer(Chunks(cache, [Chunk(slot, start, [0] * (end - start), 0)]), hidden[:, start:end]))
            if toolkit.agrees(torch.cat(parts, 1), module.forward(hidden)):
                toolkit.taken[name] += 1
                return mixer
    return None


class CompiledRecurrence(Recurrence):
    def __init__(self, mixers: dict[int, Mixer], cache: Cache, chunks: list[Chunk], states: int) -> None:
        super().__init__(cache, chunks, states, torch.device("cpu"))
        self._mixers, self._chunks = mixers, Chunks(cache, chunks)

    def mix(self, layer: int, forward: Callable[..., Tensor], hidden: Tensor) -> Tensor:
        mixer = self._mixers.get(layer)
        return mixer(self._chunks, hidden) if mixer else super().mix(layer, forward, hidden)
