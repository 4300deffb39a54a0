"""Runs a model in float32 while its large weights stay in the checkpoint's 16-bit dtype."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_map_only

from devicemark.engine.memory import MappedFiles

_16_BIT_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16}
_LOOK_UPS = (torch.ops.aten.embedding, torch.ops.aten.select, torch.ops.aten.index, torch.ops.aten.slice)


class UpcastWeight(Tensor):
    """A 16-bit weight that looks like float32. Each operation upcasts a temporary copy of the part that it reads."""

    stored_weight: Tensor

    def __new__(cls, weight: Tensor) -> "UpcastWeight":
        upcast = Tensor._make_wrapper_subclass(cls, weight.shape, dtype=torch.float32, device=weight.device)
        upcast.stored_weight = weight
        return upcast

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if operation.overloadpacket in _LOOK_UPS:
            return operation(stored(args[0]), *args[1:], **kwargs or {}).float()
        args, kwargs = tree_map_only(UpcastWeight, lambda upcast: upcast.stored_weight.float(), (args, kwargs or {}))
        return operation(*args, **kwargs)


def stored(weight: Tensor) -> Tensor:
    return weight.stored_weight if isinstance(weight, UpcastWeight) else weight


def is_matrix(module: Any, name: str) -> bool:
    return name == "weight" and isinstance(module, torch.nn.Linear | torch.nn.Embedding)


@contextmanager
def keep_checkpoint_dtype(folder: Path) -> Iterator[None]:
    """transformers loads each weight in the dtype that the empty model has for it."""
    from safetensors import safe_open

    kinds = defaultdict(set)
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for part in map(file.get_slice, file.keys()):
                kinds[tuple(part.get_shape())].add(part.get_dtype())
    dtypes = {shape: _16_BIT_DTYPES.get(found.pop()) for shape, found in kinds.items() if len(found) == 1}

    def retype(module: Any, name: str, weight: Tensor) -> None:
        if weight.is_meta and is_matrix(module, name) and (dtype := dtypes.get(tuple(weight.shape))):
            weight.data = weight.data.to(dtype)

    with register_module_parameter_registration_hook(retype):
        yield


def compute_in_float32(model: Any) -> None:
    upcast: dict[Tensor, Tensor] = {}
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if tensor is not None and tensor.dtype in _16_BIT_DTYPES.values():
                    if tensor not in upcast:
                        upcast[tensor] = UpcastWeight(tensor.data) if is_matrix(module, name) else tensor.data.float()
                    tensors[name] = upcast[tensor]


def store_in_float32(modules: Iterable[Any]) -> None:
    """For layers that run on torch, which would otherwise upcast their weights in every step."""
    upcast: dict[int, Tensor] = {}
    files = MappedFiles()
    for module in modules:
        for name, weight in module._parameters.items():
            if isinstance(weight, UpcastWeight):
                if id(weight) not in upcast:
                    upcast[id(weight)] = torch.nn.Parameter(weight.stored_weight.float(), False)
                    files.release(weight.stored_weight)
                module._parameters[name] = upcast[id(weight)]
