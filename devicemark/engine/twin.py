"""A second model made from one in memory. The engine takes the twin apart, and the first is only ever read."""

import copy
import re
from types import MethodType
from typing import Any

import torch
import transformers
from torch.nn import Module, Parameter

from devicemark.engine.adapter_layers import drop_replaced_modules, is_adapted, settle_adapter
from devicemark.engine.narrow import compute_in_float32
from devicemark.engine.weight_checks import quantization_of

Tensor = torch.Tensor
_CONTENTS = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
_HOOKS_AND_MODE = vars(Module()).keys() - _CONTENTS


def outline(model: Any) -> Any:
    """New modules and configs around the same tensors, as the model's classes define it: in evaluation mode, with no
    hook, and with no method that a trainer has replaced, since those lead back to the first model."""
    made: dict[int, Any] = {}

    def remade(value: Any) -> Any:
        if isinstance(value, Module):
            return made[id(value)] if id(value) in made else remade_module(value)
        if isinstance(value, transformers.PreTrainedConfig | transformers.GenerationConfig):
            return copy.deepcopy(value, made)
        if isinstance(value, MethodType) and isinstance(value.__self__, Module):
            return MethodType(value.__func__, remade(value.__self__))
        if type(value) in (list, tuple, set):
            return type(value)(map(remade, value))
        if isinstance(value, dict):
            entries = copy.copy(value)
            entries.update({key: remade(entry) for key, entry in value.items()})
            return entries
        return value

    def remade_module(module: Any) -> Any:
        if (compiled := module._modules.get("_orig_mod")) is not None:
            return remade(compiled)
        kind = type(module)
        twin = made[id(module)] = object.__new__(kind)
        Module.__init__(twin)
        for name, value in vars(module).items():
            if name not in _HOOKS_AND_MODE and not (callable(value) and hasattr(kind, name)):
                vars(twin)[name] = remade(value)
        twin.training = False
        return twin

    twin = remade(model)
    drop_replaced_modules(twin)
    return twin


def runnable_twin(model: Any, dtype: torch.dtype, device: torch.device, shares: bool) -> Any:
    """With `shares`, a weight that has the right dtype and device already is not copied."""
    twin = outline(model)
    bare = bare_model(twin)
    quantized = bool(quantization_of(bare.config.to_dict()))
    stays_narrow = dtype == torch.float32 and device.type == "cpu" and bare is twin and not quantized
    wide, written = _kept_in_float32(bare, dtype), _written_by_a_forward_pass(twin)
    weights: dict[int, Tensor] = {}
    for module in twin.modules():
        for name, weight in module._parameters.items():
            # A quantized weight has a class of its own, which knows how it is stored.
            if type(weight) in (Parameter, Tensor):
                if id(weight) not in weights:
                    as_it_is = not weight.is_floating_point() or weight.itemsize == 1 or stays_narrow
                    kind = weight.dtype if as_it_is else torch.float32 if id(weight) in wide else dtype
                    must_copy = not shares or id(weight) in written
                    weights[id(weight)] = Parameter(weight.detach().to(device, kind, copy=must_copy), False)
                module._parameters[name] = weights[id(weight)]
        for name, buffer in module._buffers.items():
            if buffer is not None:
                module._buffers[name] = buffer.detach().to(device, copy=True)
    if stays_narrow:
        compute_in_float32(twin)
    if bare is twin:
        settle_adapter(twin)
    # Flash attention takes no float32.
    if bare.config._attn_implementation not in ("sdpa", "eager"):
        bare.set_attn_implementation("sdpa" if bare._supports_sdpa else "eager")
    # Whatever sampling or penalty the model asks for, decoding is plain greedy.
    bare.generation_config = transformers.GenerationConfig(do_sample=False)
    return twin


def bare_model(model: Any) -> Any:
    """transformers' own model, with an adapter's layers in it but without PEFT's wrapper around it."""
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
    """A merged adapter that is switched off takes itself out of the base's weights when it is next called."""
    layers = (module for module in model.modules() if is_adapted(module) and module.merged)
    return {id(weight) for layer in layers if layer.disable_adapters for weight in layer.parameters()}
