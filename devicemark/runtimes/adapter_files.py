"""A PEFT adapter, in a folder or on the Hub. Any file that it lacks comes from its base model."""

from functools import cached_property
from pathlib import Path
from typing import Any

from devicemark.runtimes.model_files import ModelFiles, quiet_transformers
from devicemark.support import hub
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.files import read_text

_TEMPLATE = "chat_template.jinja"
# A trainer's state and results are left out, since they change while the adapter does not.
_HASHED_FILES = ["adapter_*", "*token*", "*template*", "*vocab*", "merges.txt", "*.model", "*_config.json", "*.py"]


class AdapterFiles(ModelFiles):
    CONFIG = "adapter_config.json"
    WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
    is_for_mlx = False

    def __init__(self, model: str, revision: str | None, trust_remote_code: bool) -> None:
        super().__init__(model, revision, trust_remote_code)
        self._settings = settings = self.config
        if not isinstance(settings.get("peft_type"), str):
            raise DevicemarkError(f"{model} is not a PEFT adapter. Merge it into its base, and give that.")
        if settings.get("task_type") not in (None, "CAUSAL_LM"):
            raise DevicemarkError(
                f"{model} is an adapter for {settings['task_type']}, and writes no text. Give one for CAUSAL_LM."
            )
        if not any(map(self._has, self.WEIGHTS)):
            raise DevicemarkError(f"{model} has no {self.WEIGHTS[0]}. Save or download the adapter again.")
        self.base = self._open_base(model)
        self.config, self.adapters = self.base.config, [settings]
        self._has_tokenizer = self._has("tokenizer_config.json") or self._has("tokenizer.json")

    @cached_property
    def generation_config(self) -> Json:
        return self.base.generation_config | self.read_json("generation_config.json")

    @cached_property
    def sha256(self) -> str:
        """Covers both the adapter and its base."""
        return json_hash([self.commit or self._hash_of(_HASHED_FILES), self.base.commit or self.base.sha256])

    @cached_property
    def tokenizer(self) -> Any:
        if not self._has_tokenizer:
            return self.base.tokenizer
        self.base.check_runnable()
        try:
            # transformers picks the tokenizer's class from the base's config.
            config = quiet_transformers().AutoConfig.from_pretrained(self.base.source, **self.base.options)
        except Exception as error:
            raise DevicemarkError(
                f"transformers cannot read the config of {self.base.name}: {first_line(error)} Check the base model."
            ) from error
        return self._read_tokenizer(config=config)

    @property
    def template(self) -> Any:
        if self._has(_TEMPLATE):
            return read_text(self.folder / _TEMPLATE).replace("\r\n", "\n")
        return super().template or self.base.template

    @property
    def is_plain_lora(self) -> bool:
        """Whether it is only low-rank products, on a base that it leaves as it is."""
        return self._settings["peft_type"] == "LORA" and not self._adapter.writes_to_base

    def check_runnable(self) -> None:
        quiet_transformers()
        self.base.check_runnable()
        _ = self._adapter

    def load(self, dtype: str, device: Any) -> Any:
        from devicemark.engine.loading import load_model

        base, adapter = self.base, self._adapter
        # If the adapter changes the base's weights, keeping them in the checkpoint's 16 bits would round the change.
        folder = None if adapter.writes_to_base else base.folder
        base.download_weights()
        return load_model(base.source, base.options, dtype, device, folder, adapter.apply, adapter.is_multimodal)

    def describe(self) -> Json:
        base = self.base
        fields = {"base_model": base.name, "base_revision": base.commit, "base_sha256": base.sha256}
        return {"adapter": {"type": self._settings["peft_type"], **fields}}

    def licence(self) -> str | None:
        return super().licence() or self.base.licence()

    def bytes_on_disk(self) -> int:
        return super().bytes_on_disk() + self.base.bytes_on_disk()

    @cached_property
    def _adapter(self) -> Any:
        from devicemark.runtimes.adapter_weights import Adapter

        return Adapter(self.name, self.folder, self._settings, self._has_tokenizer, keeps_wrapper=bool(self.why_plain))

    def _open_base(self, model: str) -> ModelFiles:
        remedy = f"Set `base_model_name_or_path` in its {self.CONFIG} to the Hub id or folder of the base."
        named = self._settings.get("base_model_name_or_path")
        if not named or not isinstance(named, str):
            raise DevicemarkError(f"The adapter {model} does not name its base model. {remedy}")
        # A relative path starts where the training ran, which is usually a parent of the adapter's folder.
        own = self.folder.resolve()
        starts = [Path()] if self.commit else [Path(), own, *own.parents]
        paths = (start / Path(named).expanduser() for start in starts)
        path = next((path for path in paths if (path / ModelFiles.CONFIG).is_file() and path.resolve() != own), None)
        try:
            revision = None if path else self._settings.get("revision")
            base = ModelFiles(str(path or named), revision, self.trust_remote_code)
        except DevicemarkError as error:
            cause = error.__cause__ or "it is not a model's folder"
            raise DevicemarkError(f"Cannot get {named}, the base of the adapter {model}: {cause}. {remedy}") from error
        if not base.config or base.mlx_quantization or (base.folder / self.CONFIG).exists():
            raise DevicemarkError(f"{named}, the base of the adapter {model}, is not a transformers model. {remedy}")
        return base


def is_adapter(model: str, revision: str | None) -> bool:
    """Some trainers leave the base's config.json beside an adapter, so only weights show that it is a full model."""
    path = Path(model).expanduser()
    if path.exists():
        return (path / AdapterFiles.CONFIG).is_file() and not _has_model_weights(path)
    if hub.cached(model, AdapterFiles.CONFIG, revision):
        return True
    config = hub.cached(model, ModelFiles.CONFIG, revision)
    return not (config and _has_model_weights(config.parent)) and hub.serves(model, AdapterFiles.CONFIG, revision)


def _has_model_weights(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
