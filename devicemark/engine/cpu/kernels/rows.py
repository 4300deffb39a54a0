"""The small operations between a layer's products. Each takes torch several calls, which cost more than the work."""

from devicemark.engine.cpu.kernels.code import Code
from devicemark.engine.cpu.kernels.maths import inverse_length


def write_norm(code: Code, width: int, epsilon: float) -> None:
    """RMS norm. A task is a token, which has one row, or one for each head."""
    source, token_stride, head_stride, heads = code.array(), code.number(), code.number(), code.number()
    scale, result = code.array(), code.array()
    for head in code.range(0, heads):
        row = source + code.task * token_stride + head * head_stride
        factor = inverse_length(code, row, width, width, epsilon)
        for at, count in code.spans(width):
            normed = row.load(at, count) * factor * scale.load(at, count)
            result.store((code.task * heads + head) * width + at, normed, count)


def write_rotary(code: Code, width: int, turned: int) -> None:
    """A task is a token. The first `turned` items of each query and key head turn, one half against the other."""
    cosines, sines, half = code.array() + code.task * turned, code.array() + code.task * turned, turned // 2
    tokens = code.number()
    for _ in ("queries", "keys"):
        source, head_stride, token_stride = code.array(), code.number(), code.number()
        heads, results = code.number(), code.array()
        for head in code.range(0, heads):
            row = source + code.task * token_stride + head * head_stride
            result = results + (head * tokens + code.task) * width
            for low, count in code.spans(half):
                high = low + half
                first, second = row.load(low, count), row.load(high, count)
                result.store(low, first * cosines.load(low, count) - second * sines.load(low, count), count)
                result.store(high, second * cosines.load(high, count) + first * sines.load(high, count), count)
            for at, count in code.spans(width - turned):
                result.store(at + turned, row.load(at + turned, count), count)
