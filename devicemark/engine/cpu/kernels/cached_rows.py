"""How the kernels keep a layer's keys or its values. A row is one head at one position.

On AVX-512, bfloat16 rows can be compressed without loss, in groups of four vectors. A group's numbers nearly always
span under 16 powers of two, so once a base is subtracted, four bits of each exponent are zero. The first three vectors
keep the fourth in those spare bits. Where they are not all zero, they go to an overflow vector, and the base is odd.
"""

from functools import reduce

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.values import Value

_VECTOR = 32
GROUP = 4 * _VECTOR
_SPARE_SHIFT = 11
_SPARE = 15 << _SPARE_SHIFT


class Rows:
    """The rows of the parameter `name`, as they are. An index is a row times the width, plus a column."""

    def __init__(self, code: Code, name: str, kind: str) -> None:
        [self._rows], self.step = code.arrays(f"{name}_cache", kind=kind), code.lanes

    @staticmethod
    def widths(name: str, width: int) -> dict[str, int]:
        """Of each tensor that holds such rows, by its parameter's name."""
        return {f"{name}_cache": width}

    def store(self, at: Value, floats: Array, count: int) -> None:
        """Up to `step` items."""
        self._rows.store(at, floats.load(0, count), count)

    def load(self, at: Value, count: int) -> list[Value]:
        """As vectors of float32."""
        return [self._rows.load(at + start, size) for start, size in self._rows.code.pieces(count)]

    def prefetch(self, at: Value, count: int) -> None:
        (self._rows + at).prefetch(count)

    def prefetch_overflows(self, at: Value, count: int, end: Value) -> None:
        """Only compressed rows have any. Nothing is read from `end` on."""


class CompressedRows:
    """The same for compressed rows, which are stored and loaded a whole group at a time."""

    step = GROUP

    def __init__(self, code: Code, name: str) -> None:
        self._code = code
        self._rows, self._overflow, self._bases = code.arrays(*self.widths(name, GROUP), kind="i16")

    @staticmethod
    def widths(name: str, width: int) -> dict[str, int]:
        groups = width // GROUP
        return {f"{name}_cache": groups * 3 * _VECTOR, f"{name}_overflow": groups * _VECTOR, f"{name}_bases": groups}

    def store(self, at: Value, floats: Array, count: int) -> None:
        code, group, rounded = self._code, at // GROUP, self._code.scratch(GROUP // 2).of("bfloat")
        for start, size in code.spans(GROUP):
            rounded.store(start, floats.load(start), size)
        # Interleaving the halves lets one instruction turn either into float32.
        order = [nth // 2 + nth % 2 * code.lanes for nth in range(_VECTOR)]
        vectors = [(rounded + nth * _VECTOR).of("i16").raw(_VECTOR).shuffle(order) for nth in range(4)]
        base = (_largest([one & 0x7FFF for one in vectors]) | 1) - (2**_SPARE_SHIFT - 1)
        vectors = [one - base for one in vectors]
        *kept, last = vectors
        for nth, vector in enumerate(kept):
            self._rows[(group * 3 + nth) * _VECTOR] = vector & ~_SPARE | _to_spare(last, nth + 1)
        overflow, self._bases[group] = _from_spares(vectors, 0), base
        with code.when(_largest([overflow]).cast("zext", "i32") > 0):
            self._overflow[group * _VECTOR], self._bases[group] = overflow, base | 1

    def load(self, at: Value, count: int) -> list[Value]:
        code, group = self._code, at // GROUP
        base, stored = self._bases[group], [(self._rows + (group * 3 + nth) * _VECTOR).raw(_VECTOR) for nth in range(3)]
        vectors = [code.variable(one + base) for one in (*(one & ~_SPARE for one in stored), _from_spares(stored, 1))]
        with code.when((base & 1) > 0):
            overflow = (self._overflow + group * _VECTOR).raw(_VECTOR)
            for nth, vector in enumerate(vectors):
                vector.value += _to_spare(overflow, nth) - 1
        pairs = [vector.value.bits_as("i32", code.lanes) for vector in vectors]
        return [half.bits_as("float") for pair in pairs for half in (pair << 16, pair & -(2**16))]

    def prefetch(self, at: Value, count: int) -> None:
        (self._rows + at // 4 * 3).prefetch(count * 3 // 4)

    def prefetch_overflows(self, at: Value, count: int, end: Value) -> None:
        """An overflow that had to come from memory would take as long as fifty groups."""
        code = self._code
        for nth in range(0, count // GROUP, _VECTOR):
            first = at // GROUP + nth
            (self._bases + first + 4 * _VECTOR).prefetch()
            with code.when(first + _VECTOR < end // GROUP):
                is_odd = ((self._bases + first).raw(_VECTOR) & 1) > 0
                odd = code.variable(is_odd.bits_as("i32", 0).cast("zext", "i64"))
                for _ in code.range(0, code.call("llvm.ctpop.i64", odd.value, odd.value)):
                    lowest = code.call("llvm.cttz.i64", odd.value, odd.value, code.constant("i1", 0))
                    (self._overflow + (first + lowest) * _VECTOR).prefetch()
                    odd.value &= odd.value - 1


def _largest(vectors: list[Value]) -> Value:
    """As unsigned numbers."""
    code = vectors[0].listing
    largest = reduce(lambda one, other: code.call(f"llvm.umax.v{_VECTOR}i16", one, one, other), vectors)
    return code.call(f"llvm.vector.reduce.umax.v{_VECTOR}i16", code.constant("i16", 0), largest)


def _rotated(vector: Value, turns: int) -> Value:
    """By four bits a turn, in pairs of items. Three turns take the spare bits over all the others."""
    code, pairs = vector.listing, vector.bits_as("i32", _VECTOR // 2)
    bits = code.constant("i32", 4 * turns % 32, pairs.lanes)
    return code.call(f"llvm.fshl.v{pairs.lanes}i32", pairs, pairs, pairs, bits).bits_as("i16", _VECTOR)


def _to_spare(source: Value, turns: int) -> Value:
    return _rotated(source, -turns) & _SPARE


def _from_spares(sources: list[Value], first_turns: int) -> Value:
    parts = [_rotated(one & _SPARE, turns) for turns, one in enumerate(sources, first_turns)]
    return reduce(lambda one, other: one | other, parts)
