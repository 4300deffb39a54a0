"""A model that the caller has loaded, perhaps during training. Neither it nor torch's global state is changed."""

import copy
import hashlib
import json
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy
import torch
import transformers
from torch.nn.parallel import DataParallel, DistributedDataParallel

from devicemark.engine.loading import DTYPES
from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.model_copy import copy_modules, inference_copy, unwrap_model
from devicemark.runtimes.base import public_name
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError, first_line

_SAVE_IT = "Save it with `save_pretrained`, and give that folder."
# These libraries' hooks are for training, and change no reply.
_TRAINING_LIBRARIES = ("transformers", "peft", "trl", "accelerate", "wandb")


class ModelInMemory(ModelFiles):
    """Stands in for the files that `save_pretrained` would write at this moment."""

    is_for_mlx = False

    def __init__(self, model: Any, tokenizer: Any, name: str | None) -> None:
        model = _unwrapped(model)
        bare = unwrap_model(model)
        self.adapters = [config.to_dict() for config in getattr(model, "peft_config", {}).values()]
        self._model = model if self.why_plain else bare
        self.name, self.commit = name or f"{public_name(bare.name_or_path or bare.config.model_type)}-in-memory", None
        self.config, self.device, self.trust_remote_code = bare.config.to_dict(), str(bare.device), True
        self.generation_config = bare.generation_config.to_dict()
        self.tokenizer, self._template = _copy_tokenizer(tokenizer), getattr(tokenizer, "chat_template", None)
        _warn_of_hooks(model)

    @cached_property
    def sha256(self) -> str:
        """Covers the weights and the modules' attributes, such as an adapter's scale and whether it is enabled."""
        parts: list[object] = [self.config, self.generation_config, self.adapters, self.template]
        core = getattr(self.tokenizer, "backend_tokenizer", None)
        parts += [self.tokenizer.special_tokens_map, core.to_str() if core else self.tokenizer.get_vocab()]
        for name, module in copy_modules(self._model).named_modules():
            parts.append([name, type(module).__name__, vars(module)])
        return json_hash(json.dumps(parts, default=_as_json, skipkeys=True))

    @property
    def template(self) -> Any:
        return self._template or self.tokenizer.chat_template

    def load(self, dtype: str, device: Any) -> Any:
        try:
            # On a CPU the kernels repack the weights and free each copy as they go, so copying costs little.
            return inference_copy(self._model, DTYPES[dtype], device, shares=device.type != "cpu")
        except Exception as error:
            if is_out_of_memory(error):
                raise no_memory_left() from error
            raise

    def describe(self) -> Json:
        return {"in_memory": True}

    def bytes_on_disk(self) -> int:
        return sum(weight.nbytes for weight in self._model.parameters())

    def licence(self) -> None:
        return None


@contextmanager
def isolated_torch_state() -> Iterator[None]:
    """Uses torch's default settings inside, and restores the caller's settings and random generators afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # The likelihood suites switch these off.
        if (datasets := sys.modules.get("datasets")) and datasets.is_progress_bar_enabled():
            stack.callback(datasets.enable_progress_bars)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def _unwrapped(model: Any) -> Any:
    if not isinstance(model, torch.nn.Module):
        raise DevicemarkError(
            f"The model is a {type(model).__name__}. Give a Hub id, a path, or a transformers or PEFT model."
        )
    while isinstance(model, DataParallel | DistributedDataParallel) or "_orig_mod" in model._modules:
        model = next(model.children())
    bare = unwrap_model(model)
    is_known = bare is model or type(model).__module__.startswith("peft.")
    if bare is None or not is_known or not bare.can_generate() or bare.config.is_encoder_decoder:
        raise DevicemarkError(
            f"A {type(model).__name__} cannot be run. Give a causal language model, with or without a PEFT adapter."
        )
    # ZeRO-3 and FSDP shard the weights across processes.
    if any(one.is_meta or hasattr(one, "ds_id") or hasattr(one, "device_mesh") for one in model.parameters()):
        raise DevicemarkError(f"Some of the model's weights are offloaded, or in other processes. {_SAVE_IT}")
    return model


def _copy_tokenizer(given: Any) -> Any:
    """Encoding resets the padding and truncation that a trainer has set."""
    if isinstance(given, transformers.ProcessorMixin):
        given = given.tokenizer
    if not isinstance(given, transformers.PreTrainedTokenizerBase):
        raise DevicemarkError("A model in memory needs its tokenizer in memory too. Pass `tokenizer=tokenizer`.")
    tokenizer = copy.deepcopy(given)
    tokenizer.encode("")
    return tokenizer


def _warn_of_hooks(model: Any) -> None:
    for name, module in model.named_modules():
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            library = (getattr(getattr(hook, "func", hook), "__module__", None) or "").partition(".")[0]
            if library not in _TRAINING_LIBRARIES:
                warnings.warn(f"Forward hooks, such as that on {name or 'the model'}, are not run.", stacklevel=2)
                return


def _as_json(value: object) -> object:
    if isinstance(value, set):
        return sorted(map(str, value))
    if not isinstance(value, torch.Tensor):
        return None
    try:
        content = value.data.cpu().contiguous().flatten().view(torch.uint8).numpy()
    except (RuntimeError, TypeError) as error:
        raise DevicemarkError(f"Cannot read the model's weights: {first_line(error)} {_SAVE_IT}") from error
    return [str(value.dtype), value.shape, hashlib.sha256(content.data).hexdigest()]
