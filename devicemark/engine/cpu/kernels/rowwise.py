"""RMSNorm, residual sums and rotary embeddings. In torch, the overhead of their calls exceeds the arithmetic."""

from devicemark.engine.cpu.kernels.code import Code
from devicemark.engine.cpu.kernels.maths import inverse_norm


def write_norm(code: Code, width: int, epsilon: float) -> None:
    """RMS norm. A task is a token, which has one row, or one for each head."""
    source, token_stride, head_stride = code.strided("source")
    [heads], (scale, result) = code.integers("heads"), code.arrays("scale", "result")
    for head in code.range(0, heads):
        row = source + code.task * token_stride + head * head_stride
        factor = inverse_norm(code, row, width, width, epsilon)
        for at, count in code.spans(width):
            normed = row.load(at, count) * factor * scale.load(at, count)
            result.store((code.task * heads + head) * width + at, normed, count)


def write_add(code: Code, width: int) -> None:
    """A task is a row."""
    first, second, result = (array + code.task * width for array in code.arrays("first", "second", "result"))
    for at, count in code.spans(width):
        result.store(at, first.load(at, count) + second.load(at, count), count)


def write_rotary(code: Code, width: int, rotary_dim: int) -> None:
    """A task is a token. The first `rotary_dim` items of each query and key head are rotated, as by rotate_half."""
    cos, sin = (array + code.task * rotary_dim for array in code.arrays("cos", "sin"))
    [tokens], half = code.integers("tokens"), rotary_dim // 2
    for name in ("query", "key"):
        source, head_stride, token_stride = code.strided(name)
        [heads], [results] = code.integers(f"{name}_heads"), code.arrays(f"{name}_result")
        for head in code.range(0, heads):
            row = source + code.task * token_stride + head * head_stride
            result = results + (head * tokens + code.task) * width
            for low, count in code.spans(half):
                high = low + half
                first, second = row.load(low, count), row.load(high, count)
                result.store(low, first * cos.load(low, count) - second * sin.load(low, count), count)
                result.store(high, second * cos.load(high, count) + first * sin.load(high, count), count)
            for at, count in code.spans(width - rotary_dim):
                result.store(at + rotary_dim, row.load(at + rotary_dim, count), count)
