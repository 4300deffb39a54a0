"""Writing one kernel: its arguments, memory, variables and loops.

A loop over `code.range` is a loop in the kernel. A loop over Python's `range` is unrolled as the kernel is written.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from devicemark.engine.cpu.kernels.values import Listing, Value, type_of

Index = Value | int
_BYTES = {"i8": 1, "half": 2, "bfloat": 2, "float": 4, "i32": 4, "i64": 8}
LINE_BYTES = 64


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    processor: str
    features: str
    # Floats in a vector. On Arm a vector is a pair of registers, which leaves as many vectors as AVX2 has.
    lanes: int
    multiplies_bfloat16: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether it has 32 vectors of 16 floats, not 16 of 8."""
        return self.lanes == 16


@dataclass(frozen=True)
class Array:
    code: "Code"
    kind: str
    pointer: Value

    @property
    def item_bytes(self) -> int:
        return _BYTES[self.kind]

    def __add__(self, items: Index) -> "Array":
        step = f"getelementptr {self.kind}, {self.pointer}, {self.code.index(items)}"
        return replace(self, pointer=self.code.emit("ptr", 0, step))

    def __getitem__(self, at: Index) -> Value:
        return (self + at).raw(0)

    def __setitem__(self, at: Index, value: Value) -> None:
        self.code.lines.append(f"store {value}, {(self + at).pointer}, align 1")

    def of(self, kind: str) -> "Array":
        return replace(self, kind=kind)

    def raw(self, lanes: int) -> Value:
        return self.code.emit(self.kind, lanes, f"load {type_of(self.kind, lanes)}, {self.pointer}, align 1")

    def load(self, at: Index, count: int | None = None) -> Value:
        """A vector of float32, padded with zeros after `count`."""
        held = (self + at).raw(count or self.code.lanes)
        if self.kind == "bfloat":
            held = (held.bits_as("i16").cast("zext", "i32") << 16).bits_as("float")
        elif self.kind == "half":
            held = held.cast("fpext", "float")
        return held.resized(self.code.lanes)

    def store(self, at: Index, floats: Value, count: int | None = None) -> None:
        if self.kind == "bfloat":
            bits = floats.bits_as("i32")
            nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            floats = nearest_even.where(floats.equals(floats), 0x7FC0).cast("trunc", "i16")
        self[at] = floats.resized(count or floats.lanes)

    def prefetch(self, items: int = 1) -> None:
        """Ask for the next `items` ahead of their use. It is harmless past the array's end."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        for at in range(0, items, LINE_BYTES // self.item_bytes):
            self.code.lines.append(f"call void @llvm.prefetch.p0({(self + at).pointer}, i32 0, i32 3, i32 1)")


class Variable:
    def __init__(self, code: "Code", start: Value) -> None:
        self._start = start
        self._place = Array(code, start.kind, Value(code, "ptr", 0, f"%variable{len(code.variables)}"))
        code.variables.append(f"{self._place.pointer.name} = alloca {start.type}")
        self.value = start

    @property
    def value(self) -> Value:
        return self._place.raw(self._start.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._place.code.lines.append(f"store {value}, {self._place.pointer}")

    def add_product(self, first: Value, second: Value) -> None:
        self.value = first.times_plus(second, self.value)


class Code(Listing):
    """A function of (arguments, task, scratch). It is called once for each task, from any thread."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes
        self.variables: list[str] = []
        self.task = Value(self, "i64", 0, "%task")
        self.arguments = Array(self, "i64", Value(self, "ptr", 0, "%arguments"))
        self.argument_count = self.scratch_floats = 0

    def number(self) -> Value:
        """The next argument."""
        self.argument_count += 1
        return self.arguments[self.argument_count - 1]

    def array(self, kind: str = "float") -> Array:
        """The next argument, which is an address."""
        return Array(self, kind, self.number().cast("inttoptr", "ptr"))

    def scratch(self, floats: int) -> Array:
        """Memory of the thread's own."""
        start = self.scratch_floats
        self.scratch_floats += floats + -floats % (LINE_BYTES // 4)
        return Array(self, "float", Value(self, "ptr", 0, "%scratch")) + start

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant("i64", number)

    def vector(self, number: float) -> Value:
        return self.constant("float", number, self.lanes)

    def variable(self, start: Value | None = None) -> Variable:
        return Variable(self, start or self.vector(0))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"when{len(self.lines)}"
        self.lines += [f"br {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def range(self, start: Index, stop: Index | Variable, step: Index = 1) -> Iterator[Value]:
        counter, label = self.variable(self.index(start)), f"loop{len(self.lines)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        at = counter.value
        with self.when(at < (stop.value if isinstance(stop, Variable) else stop)):
            yield at
            counter.value = at + step
            self.lines += [f"br label %{label}", f"{label}.unreached:"]

    def spans(self, width: int, step: int | None = None) -> Iterator[tuple[Value, int]]:
        """Cover `width` items by (start, count): a loop over whole vectors, or steps, and then the rest."""
        step = step or self.lanes
        whole = width - width % step
        if whole:
            for at in self.range(0, whole, step):
                yield at, step
        if width > whole:
            yield self.index(whole), width - whole

    def pieces(self, count: int) -> list[tuple[int, int]]:
        """Like `spans`, but unrolled."""
        return [(at, min(self.lanes, count - at)) for at in range(0, count, self.lanes)]

    def text(self) -> str:
        header = "define void @kernel(ptr %arguments, i64 %task, ptr %scratch) #0 {"
        attributes = 'attributes #0 = { nounwind "no-builtins" "min-legal-vector-width"="512" }'
        return "\n".join([header, *self.variables, *self.lines, "ret void }", attributes, *sorted(self.declarations)])
