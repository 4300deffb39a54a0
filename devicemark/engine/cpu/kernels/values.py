"""Scalars and vectors in a kernel. Python's operators on them emit LLVM instructions."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass
class Listing:
    lines: list[str] = field(default_factory=list)
    declarations: set[str] = field(default_factory=set)

    def emit(self, kind: str, lanes: int, instruction: str) -> "Value":
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, kind, lanes, name)

    def constant(self, kind: str, number: float, lanes: int = 0) -> "Value":
        text = str(number)
        if kind == "float":
            # LLVM spells a float as the bits of the equal double.
            text = "0x" + struct.pack(">d", *struct.unpack("f", struct.pack("f", number))).hex()
        return Value(self, kind, lanes, f"splat ({kind} {text})" if lanes else text)

    def call(self, name: str, result: "Value", *arguments: "Value") -> "Value":
        """An intrinsic whose result has the type of `result`."""
        self.declarations.add(f"declare {result.type} @{name}({', '.join(value.type for value in arguments)})")
        return self.emit(result.kind, result.lanes, f"call {result.type} @{name}({', '.join(map(str, arguments))})")


def type_of(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind


def _operator(for_integers: str = "", for_floats: str = "", result: str = "") -> "Callable[[Value, Operand], Value]":
    def emit(value: "Value", other: "Operand") -> "Value":
        left, right = value._paired(other)
        instruction = for_floats if value.kind == "float" else for_integers
        return value.listing.emit(result or value.kind, left.lanes, f"{instruction} {left}, {right.name}")

    return emit


@dataclass(frozen=True, eq=False)
class Value:
    listing: Listing
    kind: str
    # 0 for a scalar, which is broadcast in an operation with a vector.
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator(for_floats="fdiv")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    __lt__ = _operator("icmp slt", "fcmp olt", result="i1")
    __gt__ = _operator("icmp sgt", "fcmp ogt", result="i1")
    equals = _operator("icmp eq", "fcmp oeq", result="i1")

    def where(self, condition: "Value", otherwise: "Operand") -> "Value":
        kept, other = self._paired(otherwise)
        return self.listing.emit(kept.kind, kept.lanes, f"select {condition}, {kept}, {other}")

    def at_most(self, limit: "Operand") -> "Value":
        """Like `at_least`, this propagates NaN."""
        value, bound = self._paired(limit)
        return bound.where(value > bound, value)

    def at_least(self, limit: "Operand") -> "Value":
        value, bound = self._paired(limit)
        return bound.where(value < bound, value)

    def fma(self, factor: "Operand", addend: "Operand") -> "Value":
        first, second = self._paired(factor)
        return first.apply("fma", second, first._paired(addend)[1])

    def apply(self, function: str, *others: "Value") -> "Value":
        suffix = f"v{self.lanes}f32" if self.lanes else "f32"
        return self.listing.call(f"llvm.{function}.{suffix}", self, self, *others)

    def cast(self, how: str, kind: str) -> "Value":
        return self.listing.emit(kind, self.lanes, f"{how} {self} to {type_of(kind, self.lanes)}")

    def bits_as(self, kind: str, lanes: int | None = None) -> "Value":
        lanes = self.lanes if lanes is None else lanes
        return self.listing.emit(kind, lanes, f"bitcast {self} to {type_of(kind, lanes)}")

    def broadcast(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        alone = self.listing.emit(self.kind, 1, f"insertelement <1 x {self.kind}> poison, {self}, i32 0")
        return alone.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: "Value | None" = None) -> "Value":
        """Lanes past this vector's own are those of `other`, or zeros."""
        second = other or f"{self.type} zeroinitializer"
        indices = ", ".join(f"i32 {index}" for index in order)
        return self.listing.emit(
            self.kind, len(order), f"shufflevector {self}, {second}, <{len(order)} x i32> <{indices}>"
        )

    def resized(self, lanes: int) -> "Value":
        """Truncated, or padded with zeros."""
        return self if lanes == self.lanes else self.shuffle([min(lane, self.lanes) for lane in range(lanes)])

    def _paired(self, other: "Operand") -> tuple["Value", "Value"]:
        if not isinstance(other, Value):
            return self, self.listing.constant(self.kind, other, self.lanes)
        lanes = max(self.lanes, other.lanes)
        return self.broadcast(lanes), other.broadcast(lanes)


Operand = Value | float
