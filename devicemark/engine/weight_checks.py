"""Refuses checkpoints that transformers would load wrongly: missing or unused weights, or unknown quantization."""

import re
from collections.abc import Iterable
from typing import Any

from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted

# Text does not pass through the vision and audio towers.
_TOWERS = r"vision|visual|audio|multi_modal_projector|mm_projector"
_IGNORED_WEIGHTS = (
    _TOWERS,
    # Multi-token prediction heads, and PPO's value head.
    r"(^|\.)(mtp|mtp_layers|medusa_head|v_head|value_head)\.",
    # Buffers that older releases saved but that follow from the config, and Transformer Engine's extra state.
    r"\.(inv_freq|cos_cached|sin_cached|masked_bias|causal_mask|attention\.bias|_extra_state)$",
)


def quantization_of(config: Json) -> Json:
    """`config` is that of config.json. A multimodal model may have these settings in its text model's part."""
    settings = config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")
    return settings if isinstance(settings, dict) else {}


def check_quantization(name: str, config: Json) -> None:
    """transformers ignores an unknown method, and reads the stored numbers without their scales."""
    from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

    settings = quantization_of(config)
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = str(settings.get("quant_method") or "an unnamed method")
    if settings and not is_bitsandbytes and method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        raise DevicemarkError(
            f"{name} is quantized with {method:.40}, which this version of transformers cannot apply. "
            "Serve it with the runtime that it was made for and give --server, or give the unquantized model."
        )


def check_weights(model: Any, report: Json) -> None:
    """`report` is transformers' loading info. transformers initialises missing weights at random."""
    if missing := sorted(key for key in report["missing_keys"] if not re.search(_TOWERS, key)):
        raise DevicemarkError(
            f"The checkpoint lacks {counted(len(missing), 'weight')}, such as {missing[0]}. Save or download it again."
        )
    if unused := weights_that_matter(model, report["unexpected_keys"]):
        raise DevicemarkError(
            f"transformers leaves {counted(len(unused), 'weight')} of the checkpoint unused, such as {unused[0]}, and "
            "so would score another model. Check that config.json is the checkpoint's own. If it needs another "
            "runtime or its own code, give --server or --trust-remote-code."
        )


def weights_that_matter(model: Any, keys: Iterable[str]) -> list[str]:
    """The unexpected keys whose loss may change the model's replies."""
    config = model.config.get_text_config(decoder=True)
    # Some checkpoints store multi-token prediction heads as extra layers.
    heads = range(getattr(config, "num_nextn_predict_layers", None) or 0)
    drafting = [rf"\.layers\.{config.num_hidden_layers + nth}\." for nth in heads]
    patterns = [*_IGNORED_WEIGHTS, *drafting, *(model._keys_to_ignore_on_load_unexpected or ())]
    return sorted(key for key in keys if not any(re.search(pattern, key) for pattern in patterns))
