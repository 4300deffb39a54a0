"""Copies a user's in-memory model, because the engine modifies the model that it runs."""

import copy
import re
from types import MethodType
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import Module, Parameter

from devicemark.engine.adapter_layers import drop_replaced_modules, is_adapted, precompute_adapter
from devicemark.engine.upcast import compute_in_float32
from devicemark.engine.weight_checks import quantization_of

_CONTENTS = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
_HOOKS_AND_MODE = vars(Module()).keys() - _CONTENTS


def copy_modules(model: Any) -> Any:
    """Copies the modules and configs, in eval mode, and shares the tensors. Hooks and methods that a trainer has
    patched are dropped, because they refer to the original model."""
    copies: dict[int, Any] = {}

    def copy_value(value: Any) -> Any:
        if isinstance(value, Module):
            return copies[id(value)] if id(value) in copies else copy_module(value)
        if isinstance(value, transformers.PreTrainedConfig | transformers.GenerationConfig):
            return copy.deepcopy(value, copies)
        if isinstance(value, MethodType) and isinstance(value.__self__, Module):
            return MethodType(value.__func__, copy_value(value.__self__))
        if type(value) in (list, tuple, set):
            return type(value)(map(copy_value, value))
        if isinstance(value, dict):
            entries = copy.copy(value)
            entries.update({key: copy_value(entry) for key, entry in value.items()})
            return entries
        return value

    def copy_module(module: Any) -> Any:
        if (compiled := module._modules.get("_orig_mod")) is not None:
            return copy_value(compiled)
        kind = type(module)
        clone = copies[id(module)] = object.__new__(kind)
        Module.__init__(clone)
        for name, value in vars(module).items():
            if name not in _HOOKS_AND_MODE and not (callable(value) and hasattr(kind, name)):
                vars(clone)[name] = copy_value(value)
        clone.training = False
        return clone

    clone = copy_value(model)
    drop_replaced_modules(clone)
    return clone


def inference_copy(model: Any, dtype: torch.dtype, device: torch.device, shares: bool) -> Any:
    """With `shares`, a weight that has the right dtype and device already is not copied."""
    clone = copy_modules(model)
    unwrapped = unwrap_model(clone)
    quantized = bool(quantization_of(unwrapped.config.to_dict()))
    keeps_16_bits = dtype == torch.float32 and device.type == "cpu" and unwrapped is clone and not quantized
    float32_ids, written = _kept_in_float32(unwrapped, dtype), _written_by_a_forward_pass(clone)
    weights: dict[int, Tensor] = {}
    for module in clone.modules():
        for name, weight in module._parameters.items():
            # A quantized weight has a class of its own, which knows how it is stored.
            if type(weight) in (Parameter, Tensor):
                if id(weight) not in weights:
                    keeps_dtype = not weight.is_floating_point() or weight.itemsize == 1 or keeps_16_bits
                    kind = weight.dtype if keeps_dtype else torch.float32 if id(weight) in float32_ids else dtype
                    must_copy = not shares or id(weight) in written
                    weights[id(weight)] = Parameter(weight.detach().to(device, kind, copy=must_copy), False)
                module._parameters[name] = weights[id(weight)]
        for name, buffer in module._buffers.items():
            if buffer is not None:
                module._buffers[name] = buffer.detach().to(device, copy=True)
    if keeps_16_bits:
        compute_in_float32(clone)
    if unwrapped is clone:
        precompute_adapter(clone)
    # Flash attention takes no float32.
    if unwrapped.config._attn_implementation not in ("sdpa", "eager"):
        unwrapped.set_attn_implementation("sdpa" if unwrapped._supports_sdpa else "eager")
    # Decoding is greedy, whatever sampling or penalties the model's generation config sets.
    unwrapped.generation_config = transformers.GenerationConfig(do_sample=False)
    return clone


def unwrap_model(model: Any) -> Any:
    """The transformers model inside a PEFT wrapper. It keeps the adapter's layers."""
    return next((module for module in model.modules() if isinstance(module, transformers.PreTrainedModel)), None)


def _kept_in_float32(model: Any, dtype: torch.dtype) -> set[int]:
    """The weights that transformers and PEFT load in float32, whatever the dtype of the rest."""
    patterns = [pattern.replace("*", ".*") for pattern in model._get_dtype_plan(dtype)]
    weights = [weight for name, weight in model.named_parameters() if any(re.search(one, name) for one in patterns)]
    for module in model.modules():
        if is_adapted(module):
            parts = (getattr(module, name) for name in module.adapter_layer_names)
            weights += [weight for part in parts if isinstance(part, Module) for weight in part.parameters()]
    return set(map(id, weights))


def _written_by_a_forward_pass(model: Any) -> set[int]:
    """A merged adapter that is disabled unmerges itself from the base weights in the next forward pass."""
    layers = (module for module in model.modules() if is_adapted(module) and module.merged)
    return {id(weight) for layer in layers if layer.disable_adapters for weight in layer.parameters()}
