"""The types of a TFLite graph's weights, and the size of its KV cache."""

import math
from collections import Counter
from typing import NamedTuple

from devicemark.runtimes.flatbuffer import Table

# Field and type numbers from TFLite's schema, which none of the runtime's packages includes.
_MODEL_SUBGRAPHS, _MODEL_BUFFERS = 2, 4
_SUBGRAPH_TENSORS, _SUBGRAPH_INPUTS = 0, 1
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_BUFFER, _TENSOR_NAME, _TENSOR_EXTERNAL_BUFFER = 0, 1, 2, 3, 10
_BUFFER_DATA, _BUFFER_OFFSET = 0, 1
_FLOATS = {0: "float32", 1: "float16", 18: "bfloat16"}
_QUANTIZED = {3: "uint8", 7: "int16", 9: "int8", 17: "int4", 19: "int2", 20: "uint4", 21: "float8", 22: "float8"}
# A type that holds less of the weights than this is not named.
_MIN_SHARE = 0.05


class Graph(NamedTuple):
    # The weights have one of these two.
    dtype: str | None
    quantization: str | None
    # The largest dimension of the KV cache and its mask, which bounds the context.
    cache_length: int | None


def read_graph(data: memoryview) -> Graph:
    model = Table.pointed_to(data, 0)
    filled = [buffer.has(_BUFFER_DATA) or buffer.has(_BUFFER_OFFSET) for buffer in model.tables(_MODEL_BUFFERS)]
    # Keyed by buffer, since prefill and decode share them.
    weights: dict[tuple[int, int], tuple[int, int]] = {}
    dimensions: list[int] = []
    for subgraph in model.tables(_MODEL_SUBGRAPHS):
        tensors = subgraph.tables(_SUBGRAPH_TENSORS)
        for tensor in tensors:
            buffer, external = tensor.number(_TENSOR_BUFFER, "I"), tensor.number(_TENSOR_EXTERNAL_BUFFER, "I")
            if (filled[buffer] or external) and len(shape := tensor.numbers(_TENSOR_SHAPE, "i")) > 1:
                weights[buffer, external] = tensor.number(_TENSOR_TYPE, "b"), math.prod(shape)
        for index in subgraph.numbers(_SUBGRAPH_INPUTS, "i"):
            name = tensors[index].text(_TENSOR_NAME)
            if "kv_cache" in name or "mask" in name:
                dimensions += tensors[index].numbers(_TENSOR_SHAPE, "i")
    sizes: Counter[int] = Counter()
    for kind, size in weights.values():
        sizes[kind] += size
    kinds = [kind for kind, size in sizes.most_common() if size >= _MIN_SHARE * sizes.total()]
    quantization = "+".join(sorted({_QUANTIZED[kind] for kind in kinds if kind in _QUANTIZED}))
    dtype = None if quantization else next((_FLOATS[kind] for kind in kinds if kind in _FLOATS), None)
    return Graph(dtype, quantization or None, max(dimensions, default=None))
