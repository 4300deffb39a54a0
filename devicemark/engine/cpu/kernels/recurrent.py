"""Recurrent layers, token after token, in place on the cache's state.

A table gives each chunk's offset in the packed row, its length, its row of the state, and its position.
"""

import math
from dataclasses import dataclass

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.maths import exp, inverse_length, sigmoid, silu, softplus
from devicemark.engine.cpu.kernels.values import Value

CHANNELS_PER_TASK = 512
_LENGTH_EPSILON = 1e-6


@dataclass(frozen=True)
class States:
    """Each head's state is [key width, value width]. A key head serves several heads."""

    heads: int
    key_heads: int
    key_width: int
    value_width: int


class _Task:
    """One of the `parts` of one chunk."""

    def __init__(self, code: Code, parts: int, part_size: int) -> None:
        entry, self.part = code.array("i64") + code.task // parts * 4, code.task % parts
        self.first, self.end, self.position = entry[0], entry[0] + entry[1], entry[3]
        self.state = code.array() + (entry[2] * parts + self.part) * part_size
        with code.when(self.position.equals(0)):
            for at, count in code.spans(part_size):
                self.state.store(at, code.vector(0), count)


def write_convolution(code: Code, channels: int, taps: int, gated: bool) -> None:
    """Causal and by channel, then SiLU. A `gated` input is (B, C, x), and gives C * convolution(B * x) instead."""
    task = _Task(code, math.ceil(channels / CHANNELS_PER_TASK), (taps - 1) * CHANNELS_PER_TASK)
    source, stride, weights, bias, result = code.array(), code.number(), code.array(), code.array(), code.array()

    def convolve(at: Value, count: int) -> None:
        channel = task.part * CHANNELS_PER_TASK + at
        past = [code.variable(task.state.load(at + tap * CHANNELS_PER_TASK)) for tap in range(taps - 1)]
        for token in code.range(task.first, task.end):
            row = source + token * stride + channel
            new = row.load(0, count) * row.load(2 * channels, count) if gated else row.load(0, count)
            seen, total = [*(held.value for held in past), new], bias.load(channel, count)
            for tap, value in enumerate(seen):
                total = value.times_plus(weights.load(channel + tap * channels, count), total)
            result.store(token * channels + channel, total * row.load(channels, count) if gated else silu(total), count)
            for held, value in zip(past, seen[1:], strict=True):
                held.value = value
        for tap, held in enumerate(past):
            task.state.store(at + tap * CHANNELS_PER_TASK, held.value)

    left = code.index(channels) - task.part * CHANNELS_PER_TASK
    whole = left.at_most(CHANNELS_PER_TASK) // code.lanes * code.lanes
    for at in code.range(0, whole, code.lanes):
        convolve(at, code.lanes)
    if channels % code.lanes:
        with code.when(left < CHANNELS_PER_TASK):
            convolve(whole, channels % code.lanes)


def _columns(code: Code) -> int:
    """So many columns of a state are worked on at once, with their sums in registers."""
    return code.lanes * (8 if code.target.is_wide else 4)


def _advance(
    code: Code, shape: States, state: Array, count: int, decay: Value, key: Array, news: list[Value], query: Array
) -> list[Value]:
    """For `count` columns, state = decay * state + key x news. Returns query . state."""
    totals = [code.variable() for _ in news]
    for nth in code.range(0, shape.key_width):
        row = state + nth * shape.value_width
        # The next task is usually the next head.
        (row + shape.key_width * shape.value_width).prefetch(count)
        for (at, size), new, total in zip(code.pieces(count), news, totals, strict=True):
            updated = new.times_plus(key[nth], row.load(at, size) * decay)
            row.store(at, updated, size)
            total.add_product(updated, query[nth])
    return [total.value for total in totals]


def write_delta_rule(code: Code, shape: States, epsilon: float) -> None:
    """A gated delta net, with its gated norm. `mixed` is (queries, keys, values), and `gates` is (z, b, a)."""
    key_width, width = shape.key_width, shape.value_width
    task = _Task(code, shape.heads, key_width * width)
    mixed, gates, stride = code.array(), code.array(), code.number()
    rates, biases, scale, results = code.array(), code.array(), code.array(), code.array()
    head, all_keys, all_values = task.part, shape.key_heads * key_width, shape.heads * width
    query, key = code.scratch(key_width), code.scratch(key_width)
    for token in code.range(task.first, task.end):
        row, gate = mixed + token * (2 * all_keys + all_values), gates + token * stride
        given = row + head // (shape.heads // shape.key_heads) * key_width
        for unit, source, length in ((query, given, key_width**-0.5), (key, given + all_keys, 1.0)):
            factor = inverse_length(code, source, key_width, 1, _LENGTH_EPSILON) * length
            for at, count in code.spans(key_width):
                unit.store(at, source.load(at, count) * factor)
        strength = sigmoid(gate[head + all_values])
        decay = exp(rates[head] * softplus(gate[head + all_values + shape.heads] + biases[head]))
        values, result = row + 2 * all_keys + head * width, results + token * all_values + head * width
        for column, count in code.spans(width, _columns(code)):
            pieces, state = code.pieces(count), task.state + column
            recalled = [code.variable() for _ in pieces]
            for nth in code.range(0, key_width):
                for (start, size), total in zip(pieces, recalled, strict=True):
                    total.add_product(state.load(nth * width + start, size), key[nth])
            news = [
                (values.load(column + start, size) - total.value * decay) * strength
                for (start, size), total in zip(pieces, recalled, strict=True)
            ]
            outputs = _advance(code, shape, state, count, decay, key, news, query)
            for (start, size), output in zip(pieces, outputs, strict=True):
                result.store(column + start, output, size)
        factor = inverse_length(code, result, width, width, epsilon)
        for at, count in code.spans(width):
            normed = result.load(at, count) * factor * scale.load(at, count)
            result.store(at, normed * silu(gate.load(head * width + at, count)), count)


def write_selective_scan(code: Code, shape: States, least_step: float, greatest_step: float) -> None:
    """Mamba-2. `mixed` is (x, B, C)."""
    key_width, width = shape.key_width, shape.value_width
    task = _Task(code, shape.heads, key_width * width)
    mixed, steps, stride = code.array(), code.array(), code.number()
    rates, biases, skips, results = code.array(), code.array(), code.array(), code.array()
    head, all_keys, all_values = task.part, shape.key_heads * key_width, shape.heads * width
    # transformers bounds the step in a prompt, but not in decoding.
    is_decoding = (task.position > 0) & (task.end - task.first).equals(1)
    for token in code.range(task.first, task.end):
        row = mixed + token * (all_values + 2 * all_keys)
        key = row + all_values + head // (shape.heads // shape.key_heads) * key_width
        step = softplus(steps[token * stride + head] + biases[head])
        step = step.where(is_decoding, step.at_least(least_step).at_most(greatest_step))
        decay = exp(step * rates[head])
        for column, count in code.spans(width, _columns(code)):
            pieces, first = code.pieces(count), head * width + column
            values = [row.load(first + at, size) for at, size in pieces]
            news = [value * step for value in values]
            outputs = _advance(code, shape, task.state + column, count, decay, key, news, key + all_keys)
            for (at, size), value, output in zip(pieces, values, outputs, strict=True):
                results.store(token * all_values + first + at, value.times_plus(skips[head], output), size)
