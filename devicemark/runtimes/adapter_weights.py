"""Applying a saved PEFT adapter to its base. It is never merged, since rounding would lose its small changes."""

import copy
import math
import re
import warnings
from pathlib import Path
from typing import Any

import torch

from devicemark.engine.adapter_layers import drop_replaced_modules, precompute_adapter
from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.model_copy import unwrap_model
from devicemark.engine.weight_checks import weights_that_matter
from devicemark.runtimes.artifact import import_extra
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line

# PEFT saves trained embeddings twice, and never reads the copy with these names.
_SAVED_TWICE = re.compile(r"\.(modules_to_save|token_adapter)\.")


class Adapter:
    def __init__(self, name: str, folder: Path, settings: Json, has_tokenizer: bool, keeps_wrapper: bool) -> None:
        self._name, self._folder = name, str(folder)
        self._has_tokenizer, self._keeps_wrapper = has_tokenizer, keeps_wrapper
        self._peft = peft = import_extra("PEFT", "peft", "peft")
        try:
            self._config = peft.PeftConfig.from_pretrained(self._folder)
            weights = peft.load_peft_weights(self._folder, device="cpu")
        except Exception as error:
            raise DevicemarkError(
                f"PEFT cannot read the adapter {name}: {first_line(error)} Save or download it again, or upgrade peft."
            ) from error
        self._shapes = {key: weight.shape for key, weight in weights.items()}
        # Its layers' names then need the whole multimodal model, not only the text model.
        self.is_multimodal = any(".language_model." in key for key in weights)
        # PiSSA and similar methods subtract their initial values from the base's weights.
        init_keeps_base = settings.get("init_lora_weights") in (True, False, "gaussian")
        only_lora = all(re.search(r"\.lora_(A\.weight|B\.weight|magnitude_vector)$", key) for key in weights)
        self.writes_to_base = keeps_wrapper or not (init_keeps_base and only_lora)

    def apply(self, base: Any) -> Any:
        if self.writes_to_base and base.device.type == "cpu":
            # The engine releases the pages of a mapped file, which would discard whatever was written to them.
            for weight in base.parameters():
                weight.data = weight.data.clone()
        try:
            resized = self._resize(base)
            wrapped = self._wrap(base)
        except DevicemarkError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise no_memory_left() from error
            raise DevicemarkError(
                f"The adapter {self._name} does not fit its base: {first_line(error)} "
                "Check that its `base_model_name_or_path` is the model that it was trained on."
            ) from error
        drop_replaced_modules(wrapped)
        if not self._keeps_wrapper:
            precompute_adapter(wrapped)
        if resized and any(layer.weight.isnan().any() for layer in _embedding_layers(base)):
            raise DevicemarkError(
                f"The adapter {self._name} lacks its added tokens' embeddings. "
                "Save it again with `save_embedding_layers=True`."
            )
        return wrapped if self._keeps_wrapper else unwrap_model(wrapped)

    def _wrap(self, base: Any) -> Any:
        renamed = getattr(base, "_checkpoint_conversion_mapping", None)
        # PEFT's warnings are about training, or about problems that are raised below.
        with warnings.catch_warnings(action="ignore"):
            wrapped = self._peft.get_peft_model(base, copy.deepcopy(self._config))
            report = wrapped.load_adapter(self._folder, "default", torch_device=str(base.device), key_mapping=renamed)
        # PEFT ignores unused weights, so the base model could be scored in the adapter's place.
        unused = (key.removeprefix("base_model.model.") for key in report.unexpected_keys)
        if needed := weights_that_matter(base, (key for key in unused if not _SAVED_TWICE.search(key))):
            raise ValueError(f"no layer takes its {needed[0]}.")
        if report.missing_keys:
            raise ValueError(f"it lacks {report.missing_keys[0]}.")
        return wrapped

    def _resize(self, base: Any) -> bool:
        """Resizes the base's embeddings to the adapter's. New rows are NaN until the adapter fills them."""
        names = [name for name, module in base.named_modules() if module in _embedding_layers(base)]
        ends = "|".join(re.escape(name.rpartition(".")[2]) for name in names)
        pattern = re.compile(rf"\.({ends})(\.token_adapter)?(\.base_layer|\.original_module)?\.weight$")
        own = len(base.get_input_embeddings().weight)
        rows = next((shape[0] for key, shape in self._shapes.items() if pattern.search(key)), own)
        if rows == own:
            return False
        if rows > own and not self._has_tokenizer:
            raise DevicemarkError(
                f"The adapter {self._name} has embeddings for {rows - own} more tokens than its base, but no tokenizer "
                "to say which. Save the tokenizer into its folder, with `tokenizer.save_pretrained`."
            )
        base.resize_token_embeddings(rows, mean_resizing=False)
        for layer in _embedding_layers(base):
            layer.weight.data[own:] = math.nan
        return True


def _embedding_layers(model: Any) -> list[torch.nn.Embedding | torch.nn.Linear]:
    return [model.get_input_embeddings(), model.get_output_embeddings()]
