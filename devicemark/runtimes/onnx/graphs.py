"""Reading an ONNX export's graphs, for the files and the types of its weights."""

import math
from pathlib import Path
from typing import Any

import onnx

from devicemark.runtimes.artifact import parsing
from devicemark.runtimes.onnx.folder import CONFIG, OnnxFolder
from devicemark.support.errors import DevicemarkError

_FLOATS = {"FLOAT": "float32", "FLOAT16": "float16", "BFLOAT16": "bfloat16"}
_NARROW = ("INT2", "INT4", "INT8", "FLOAT4", "FLOAT8")
# These pack their weights into bytes, and give the true width in an attribute, whose default is 4.
_PACKING = {"MatMulNBits": "bits", "GatherBlockQuantized": "bits", "QMoE": "expert_weight_bits"}


def read_weights(folder: OnnxFolder) -> tuple[dict[str, Path], str | None, str | None]:
    """Returns the weight files by their names in the folder, the dtype and the quantization."""
    files = {name: folder.file(name) for name in folder.values_of("filename")}
    if not files:
        raise DevicemarkError(f"{folder.path / CONFIG} names no .onnx file. Export the model again.")
    graphs = {name: _read_graph(path) for name, path in files.items()}
    for name, graph in graphs.items():
        for location, end in _external_data(graph).items():
            beside = (Path(name).parent / location).as_posix()
            files[beside] = folder.file(beside)
            with parsing(files[beside], "ONNX"):
                if files[beside].stat().st_size < end:
                    raise ValueError("it is cut short")
    floats = [one for graph in graphs.values() for one in graph.initializer if _type_of(one) in _FLOATS]
    largest = max(floats, key=lambda one: math.prod(one.dims), default=None)
    kinds = set().union(*map(_quantized_types, graphs.values()))
    return files, _FLOATS[_type_of(largest)] if largest else None, "+".join(sorted(kinds)) or None


def _read_graph(path: Path) -> Any:
    with parsing(path, "ONNX"):
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        if not graph.node:
            raise ValueError("it holds no graph")
    return graph


def _external_data(graph: Any) -> dict[str, int]:
    """The least size of each external weight file."""
    ends: dict[str, int] = {}
    for tensor in graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            end = int(place.get("offset", 0)) + int(place.get("length", 0))
            ends[place["location"]] = max(end, ends.get(place["location"], 0))
    return ends


def _quantized_types(graph: Any) -> set[str]:
    matrices = {one.name: _type_of(one).removeprefix("U") for one in graph.initializer if len(one.dims) > 1}
    kinds = set()
    for node in graph.node:
        if node.op_type in _PACKING:
            bits = next((one.i for one in node.attribute if one.name == _PACKING[node.op_type]), 4)
            kinds.add(f"int{bits}")
        else:
            kinds |= {matrices[name].lower() for name in node.input if matrices.get(name, "").startswith(_NARROW)}
    return kinds


def _type_of(tensor: Any) -> str:
    return str(onnx.TensorProto.DataType.Name(tensor.data_type))
