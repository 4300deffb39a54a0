"""A .pte's metadata, read without ExecuTorch. The field numbers are from its program.fbs and XNNPACK's schema."""

from dataclasses import dataclass
from pathlib import Path

from devicemark.runtimes.artifact import mapped, parsing
from devicemark.runtimes.flatbuffer import Table, number_at
from devicemark.support.errors import DevicemarkError

# The fields of each table.
_PLANS, _INLINE_DATA, _SEGMENTS = 1, 3, 4
_NAME, _VALUES, _INPUTS, _OUTPUTS, _OPERATORS, _DELEGATES, _BUFFERS = 0, 2, 3, 4, 6, 7, 8
_KIND, _CONTENT = 0, 1
_TYPE, _SIZES, _DATA = 0, 2, 5
_XNNPACK_VALUES, _XNNPACK_DATA = 2, 3
# Kinds of value, and types of tensor.
_INTEGER, _TENSOR, _XNNPACK_QUANTIZED = 2, 5, 2
_INT8, _INT64 = 1, 4
_FLOATS = {5: "float16", 6: "float32", 15: "bfloat16"}
_XNNPACK_TYPES = {3: "int8", 4: "int8", 6: "int8", 8: "int4", 10: "int4"}
_EMBEDDINGS = {"embedding_byte": "int8", "embedding_4bit": "int4", "embedding_2bit": "int2"}


@dataclass(frozen=True)
class Program:
    context: int
    # The most tokens in one call. It is the input's own bound, which `get_max_seq_len` overstates by one.
    chunk: int
    # Whether a call takes every token's position, and not only the first's.
    all_positions: bool
    vocabulary_size: int
    dtype: str
    quantization: str | None
    # The memory that it needs besides its weights, mostly for the KV cache.
    working_bytes: int


def read_program(path: Path) -> Program:
    with parsing(path, ".pte"), mapped(path) as data:
        if data[4:6] != b"ET":
            raise ValueError("no ExecuTorch signature")
        return _read(Table.pointed_to(data, 0), path)


def _read(root: Table, path: Path) -> Program:
    segments = _segment_starts(root)
    plans = {plan.text(_NAME): plan for plan in root.tables(_PLANS)}
    forward = plans.get("forward")
    inputs, outputs = (_values(forward, side, _TENSOR) if forward else [] for side in (_INPUTS, _OUTPUTS))
    signature = [(tensor.number(_TYPE, "b"), len(tensor.numbers(_SIZES, "i"))) for tensor in inputs]
    if not forward or signature != [(_INT64, 2), (_INT64, 1)] or not outputs:
        raise DevicemarkError(
            f"{path} has no method forward(tokens, position) that gives logits. "
            "Export a text model with a KV cache, for XNNPACK."
        )
    context = _constant(plans.get("get_max_context_len")) or _constant(plans.get("get_max_seq_len"))
    if not context:
        raise DevicemarkError(f"{path} does not state its context. Export it with `get_max_context_len` as metadata.")
    tokens, positions, logits = (tensor.numbers(_SIZES, "i") for tensor in (*inputs, outputs[0]))
    kinds = _quantized_types(forward)
    for delegate in forward.tables(_DELEGATES):
        if delegate.text(_NAME) == "XnnpackBackend":
            kinds |= _xnnpack_types(root, delegate.table(_CONTENT), segments)
    dtype = _FLOATS.get(outputs[0].number(_TYPE, "b"))
    if dtype is None:
        raise DevicemarkError(f"{path} returns token ids instead of logits. Export it again, with no sampler in it.")
    quantization, working_bytes = "+".join(sorted(kinds)) or None, sum(forward.numbers(_BUFFERS, "q"))
    return Program(context, tokens[1], positions[0] > 1, logits[-1], dtype, quantization, working_bytes)


def _segment_starts(root: Table) -> list[int]:
    base = number_at(root.data, 24, "Q") if root.data[8:10] == b"eh" else 0
    spans = [(base + segment.number(0, "Q"), segment.number(1, "Q")) for segment in root.tables(_SEGMENTS)]
    if any(size and start + size > len(root.data) for start, size in spans):
        raise ValueError("it is cut short")
    return [start for start, _ in spans]


def _values(plan: Table, side: int, kind: int) -> list[Table]:
    values = plan.tables(_VALUES)
    chosen = (values[index] for index in plan.numbers(side, "i"))
    return [value.table(_CONTENT) for value in chosen if value.number(_KIND, "B") == kind]


def _constant(plan: Table | None) -> int | None:
    """Metadata is kept as methods that return it."""
    return next((value.number(0, "q") for value in _values(plan, _OUTPUTS, _INTEGER)), None) if plan else None


def _quantized_types(plan: Table) -> set[str]:
    """The types of the quantized weights outside any delegate."""
    operators = {operator.text(_NAME).rpartition("::")[2] for operator in plan.tables(_OPERATORS)}
    kinds = {kind for name, kind in _EMBEDDINGS.items() if name in operators}
    tensors = (value.table(_CONTENT) for value in plan.tables(_VALUES) if value.number(_KIND, "B") == _TENSOR)
    matrices = (tensor for tensor in tensors if tensor.number(_DATA, "I") and len(tensor.numbers(_SIZES, "i")) == 2)
    if not kinds and any(matrix.number(_TYPE, "b") == _INT8 for matrix in matrices):
        kinds.add("int8")
    return kinds


def _xnnpack_types(root: Table, reference: Table, segments: list[int]) -> set[str]:
    in_segment, index = reference.number(0, "b"), reference.number(1, "I")
    start = segments[index] if in_segment else root.tables(_INLINE_DATA)[index].places(0, 1).start
    if root.data[start + 4 : start + 6] == b"XH":
        start += number_at(root.data, start + 10, "I")
    values = Table.pointed_to(root.data, start).tables(_XNNPACK_VALUES)
    tensors = (value.table(_CONTENT).table(0) for value in values if value.number(_KIND, "B") == _XNNPACK_QUANTIZED)
    types = {tensor.number(_TYPE, "h") for tensor in tensors if tensor.number(_XNNPACK_DATA, "I")}
    return {name for code, name in _XNNPACK_TYPES.items() if code in types}
