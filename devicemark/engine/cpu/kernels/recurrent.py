"""Recurrent layers, computed token by token. They update the cached state in place.

A row of `chunks` is a chunk's offset in the packed row, its length, its row in `state`, and its token position.
"""

import math
from dataclasses import dataclass

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.maths import exp, inverse_norm, sigmoid, silu, softplus
from devicemark.engine.cpu.kernels.values import Value

CHANNELS_PER_TASK = 512
_L2_NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class States:
    """Each head's state is [key width, value width]. Several heads share a key head."""

    heads: int
    key_heads: int
    key_width: int
    value_width: int


class _Task:
    """One of the `parts` of one chunk."""

    def __init__(self, code: Code, parts: int, part_size: int) -> None:
        entry, self.part = code.arrays("chunks", kind="i64")[0] + code.task // parts * 4, code.task % parts
        self.first, self.end, self.position = entry[0], entry[0] + entry[1], entry[3]
        self.state = code.arrays("state")[0] + (entry[2] * parts + self.part) * part_size
        with code.when(self.position.equals(0)):
            for at, count in code.spans(part_size):
                self.state.store(at, code.vector(0), count)


def write_convolution(code: Code, channels: int, kernel_size: int, gated: bool) -> None:
    """Causal and depthwise, then SiLU. A `gated` input is (B, C, x), and gives C * convolution(B * x) instead."""
    task = _Task(code, math.ceil(channels / CHANNELS_PER_TASK), (kernel_size - 1) * CHANNELS_PER_TASK)
    (source, stride, _), (weights, bias, result) = code.strided("source"), code.arrays("weights", "bias", "result")

    def convolve(at: Value, count: int) -> None:
        channel = task.part * CHANNELS_PER_TASK + at
        past = [code.variable(task.state.load(at + tap * CHANNELS_PER_TASK)) for tap in range(kernel_size - 1)]
        for token in code.range(task.first, task.end):
            row = source + token * stride + channel
            latest = row.load(0, count) * row.load(2 * channels, count) if gated else row.load(0, count)
            window, total = [*(earlier.value for earlier in past), latest], bias.load(channel, count)
            for tap, value in enumerate(window):
                total = value.fma(weights.load(channel + tap * channels, count), total)
            result.store(token * channels + channel, total * row.load(channels, count) if gated else silu(total), count)
            for earlier, value in zip(past, window[1:], strict=True):
                earlier.value = value
        for tap, earlier in enumerate(past):
            task.state.store(at + tap * CHANNELS_PER_TASK, earlier.value)

    left = code.index(channels) - task.part * CHANNELS_PER_TASK
    whole = left.at_most(CHANNELS_PER_TASK) // code.lanes * code.lanes
    for at in code.range(0, whole, code.lanes):
        convolve(at, code.lanes)
    if channels % code.lanes:
        with code.when(left < CHANNELS_PER_TASK):
            convolve(whole, channels % code.lanes)


def _columns(code: Code) -> int:
    """How many columns of a state are processed at once, with their accumulators in registers."""
    return code.lanes * (8 if code.target.has_avx512 else 4)


def _advance(
    code: Code, shape: States, state: Array, count: int, decay: Value, key: Array, updates: list[Value], query: Array
) -> list[Value]:
    """For `count` columns, state = decay * state + key x updates. Returns query . state."""
    totals = [code.variable() for _ in updates]
    for nth in code.range(0, shape.key_width):
        row = state + nth * shape.value_width
        # The next task is usually the next head.
        (row + shape.key_width * shape.value_width).prefetch(count)
        for (at, size), update, total in zip(code.pieces(count), updates, totals, strict=True):
            updated = update.fma(key[nth], row.load(at, size) * decay)
            row.store(at, updated, size)
            total.add_product(updated, query[nth])
    return [total.value for total in totals]


def write_delta_rule(code: Code, shape: States, epsilon: float) -> None:
    """A gated delta net, with its gated norm. `mixed` is (queries, keys, values), and `gates` is (z, b, a)."""
    key_width, width = shape.key_width, shape.value_width
    task = _Task(code, shape.heads, key_width * width)
    gates, stride, _ = code.strided("gates")
    mixed, rates, biases, scale, results = code.arrays("mixed", "a", "dt_bias", "norm_weight", "result")
    head, all_keys, all_values = task.part, shape.key_heads * key_width, shape.heads * width
    query, key = code.scratch(key_width), code.scratch(key_width)
    for token in code.range(task.first, task.end):
        row, gate = mixed + token * (2 * all_keys + all_values), gates + token * stride
        raw_query = row + head // (shape.heads // shape.key_heads) * key_width
        for unit, source, length in ((query, raw_query, key_width**-0.5), (key, raw_query + all_keys, 1.0)):
            factor = inverse_norm(code, source, key_width, 1, _L2_NORM_EPSILON) * length
            for at, count in code.spans(key_width):
                unit.store(at, source.load(at, count) * factor)
        beta = sigmoid(gate[head + all_values])
        decay = exp(rates[head] * softplus(gate[head + all_values + shape.heads] + biases[head]))
        values, result = row + 2 * all_keys + head * width, results + token * all_values + head * width
        for column, count in code.spans(width, _columns(code)):
            pieces, state = code.pieces(count), task.state + column
            recalled = [code.variable() for _ in pieces]
            for nth in code.range(0, key_width):
                for (start, size), total in zip(pieces, recalled, strict=True):
                    total.add_product(state.load(nth * width + start, size), key[nth])
            updates = [
                (values.load(column + start, size) - total.value * decay) * beta
                for (start, size), total in zip(pieces, recalled, strict=True)
            ]
            outputs = _advance(code, shape, state, count, decay, key, updates, query)
            for (start, size), output in zip(pieces, outputs, strict=True):
                result.store(column + start, output, size)
        factor = inverse_norm(code, result, width, width, epsilon)
        for at, count in code.spans(width):
            normed = result.load(at, count) * factor * scale.load(at, count)
            result.store(at, normed * silu(gate.load(head * width + at, count)), count)


def write_selective_scan(code: Code, shape: States, min_step: float, max_step: float) -> None:
    """Mamba-2. `mixed` is (x, B, C), and `gates` is dt."""
    key_width, width = shape.key_width, shape.value_width
    task = _Task(code, shape.heads, key_width * width)
    steps, stride, _ = code.strided("gates")
    mixed, rates, biases, skips, results = code.arrays("mixed", "a", "dt_bias", "d", "result")
    head, all_keys, all_values = task.part, shape.key_heads * key_width, shape.heads * width
    # transformers clamps the time step in prefill, but not in a decode step.
    is_decoding = (task.position > 0) & (task.end - task.first).equals(1)
    for token in code.range(task.first, task.end):
        row = mixed + token * (all_values + 2 * all_keys)
        key = row + all_values + head // (shape.heads // shape.key_heads) * key_width
        step = softplus(steps[token * stride + head] + biases[head])
        step = step.where(is_decoding, step.at_least(min_step).at_most(max_step))
        decay = exp(step * rates[head])
        for column, count in code.spans(width, _columns(code)):
            pieces, first = code.pieces(count), head * width + column
            values = [row.load(first + at, size) for at, size in pieces]
            updates = [value * step for value in values]
            outputs = _advance(code, shape, task.state + column, count, decay, key, updates, key + all_keys)
            for (at, size), value, output in zip(pieces, values, outputs, strict=True):
                results.store(token * all_values + first + at, value.fma(skips[head], output), size)
