"""Builds the LLVM IR of one kernel: its parameters, memory accesses, variables and loops.

A loop over `code.range` is a loop in the kernel. A loop over Python's `range` is unrolled in the IR.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from devicemark.engine.cpu.kernels.values import Listing, Value, type_of

Index = Value | int
_BYTES = {"i1": 1, "i8": 1, "i16": 2, "half": 2, "bfloat": 2, "float": 4, "i32": 4, "i64": 8}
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
    def has_avx512(self) -> bool:
        """AVX-512 has 32 registers of 16 floats. The other targets have 16 of 8."""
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

    def raw(self, lanes: int, volatile: bool = False) -> Value:
        """A `volatile` load is made each time, where LLVM would keep the first one's result in a register."""
        load = "load volatile" if volatile else "load"
        return self.code.emit(self.kind, lanes, f"{load} {type_of(self.kind, lanes)}, {self.pointer}, align 1")

    def load(self, at: Index, count: int | None = None) -> Value:
        """A vector of float32, padded with zeros after `count`."""
        loaded = (self + at).raw(count or self.code.lanes)
        if self.kind == "bfloat":
            loaded = (loaded.bits_as("i16").cast("zext", "i32") << 16).bits_as("float")
        elif self.kind == "half":
            loaded = loaded.cast("fpext", "float")
        return loaded.resized(self.code.lanes)

    def store(self, at: Index, floats: Value, count: int | None = None) -> None:
        if self.kind == "bfloat":
            bits = floats.bits_as("i32")
            nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            floats = nearest_even.where(floats.equals(floats), 0x7FC0).cast("trunc", "i16")
        self[at] = floats.resized(count or floats.lanes)

    def prefetch(self, items: int = 1) -> None:
        """Prefetching past the end of the array is harmless."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        for at in range(0, items, LINE_BYTES // self.item_bytes):
            self.code.lines.append(f"call void @llvm.prefetch.p0({(self + at).pointer}, i32 0, i32 3, i32 1)")


class Variable:
    def __init__(self, code: "Code", start: Value) -> None:
        self._start = start
        self._memory = Array(code, start.kind, Value(code, "ptr", 0, f"%variable{len(code.variables)}"))
        code.variables.append(f"{self._memory.pointer.name} = alloca {start.type}")
        self.value = start

    @property
    def value(self) -> Value:
        return self._memory.raw(self._start.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._memory.code.lines.append(f"store {value}, {self._memory.pointer}")

    def add_product(self, first: Value, second: Value) -> None:
        self.value = first.fma(second, self.value)


class Code(Listing):
    """An LLVM function with named, typed parameters. It is called once for each task, from any thread."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes
        self.variables: list[str] = []
        self.task = Value(self, "i64", 0, "%task")
        self.arguments = Array(self, "i64", Value(self, "ptr", 0, "%arguments"))
        # By name: the LLVM value, and "int", "strided", "stride" or the type of a contiguous array's items.
        self.parameters: dict[str, tuple[Value, str]] = {}
        self.scratch_floats = 0

    def _declare(self, name: str, llvm_type: str, kind: str) -> Value:
        assert name not in self.parameters
        self.parameters[name] = Value(self, llvm_type, 0, f"%{name}"), kind
        return self.parameters[name][0]

    def integers(self, *names: str) -> list[Value]:
        """Declares int parameters."""
        return [self._declare(name, "i64", "int") for name in names]

    def arrays(self, *names: str, kind: str = "float") -> list[Array]:
        """Declares parameters that take contiguous tensors."""
        return [Array(self, kind, self._declare(name, "ptr", kind)) for name in names]

    def strided(self, name: str) -> tuple[Array, Value, Value]:
        """Declares a read-only float32 parameter. Returns it with the tensor's strides in dimensions 1 and 2."""
        array = Array(self, "float", self._declare(name, "ptr", "strided"))
        first, second = (self._declare(f"{name}.stride{dim}", "i64", "stride") for dim in (1, 2))
        return array, first, second

    def scratch(self, floats: int) -> Array:
        """Thread-local memory."""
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
        """Yields (start, count) over `width` items: a loop over whole steps, and then the remainder."""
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
        """Every kernel has the same entry point, which unpacks `arguments` (64 bits each) into the parameters."""
        common = "ptr %arguments, i64 %task, ptr %scratch"
        signature = ", ".join([common, *(str(value) for value, _ in self.parameters.values())])
        lines = [f"define internal void @body({signature}) alwaysinline #0 {{", *self.variables, *self.lines]
        lines += ["ret void }", f"define void @kernel({common}) #0 {{"]
        for at, (name, (value, _)) in enumerate(self.parameters.items()):
            lines.append(f"%{name}.address = getelementptr i64, ptr %arguments, i64 {at}")
            lines.append(f"%{name} = load {value.type}, ptr %{name}.address")
        attributes = 'attributes #0 = { nounwind "no-builtins" "min-legal-vector-width"="512" }'
        return "\n".join(
            [*lines, f"call void @body({signature})", "ret void }", attributes, *sorted(self.declarations)]
        )
