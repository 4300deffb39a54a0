"""A model in Hugging Face's layout, in a folder or on the Hub: its commit, its config and its tokenizer."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from devicemark.chat.families import Markers
from devicemark.chat.template import Template, Vocabulary
from devicemark.engine.weight_checks import check_quantization
from devicemark.runtimes.artifact import hub_files
from devicemark.runtimes.base import ModelInfo, public_name
from devicemark.support import hub
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError, RunStopped, first_line
from devicemark.support.files import file_hash, read_object

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
# In transformers' order of preference.
_WEIGHT_FILES = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", ".index.json")]
_PROCESSOR_FILES = ("chat_template.json", "processor_config.json")
_CONTEXT_FIELDS = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len", "seq_length")
# These adapters act inside a layer, token by token, and need nothing from PEFT's wrapper around the model.
_LAYER_ADAPTERS = {"LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT", "VERA", "LN_TUNING", "TRAINABLE_TOKENS"}


class ModelFiles:
    # The file that identifies such a folder or repository.
    CONFIG = "config.json"
    # Only the first pattern that matches counts: Mistral ships its weights twice, once as `consolidated`.
    WEIGHTS: tuple[str, ...] = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin")
    # Where the weights are, if they are loaded already.
    device: str | None = None
    # The adapter_config.json of each PEFT adapter on the model.
    adapters: Sequence[Json] = ()
    extra_eos_token_id: int | list[int] | None = None

    def __init__(self, model: str, revision: str | None, trust_remote_code: bool) -> None:
        path = Path(model).expanduser()
        self.name, self.trust_remote_code = public_name(model), trust_remote_code
        self.commit: str | None = None
        # Whether files are fetched from the Hub. If the Hub does not answer, a cached model is used as it is.
        self._uses_hub = False
        if path.is_file():
            raise DevicemarkError(
                f"{model} is a file, and not a .gguf, .litertlm or .pte. Give --model the folder that holds the model."
            )
        if path.is_dir():
            if revision:
                raise DevicemarkError("--revision applies to a Hub id, and this model is a folder. Leave it out.")
            self.source, self.folder = str(path), path
        else:
            config = hub.cached(model, self.CONFIG, revision)
            if not config or not self._weights_in(config.parent) or hub.serves(model, self.CONFIG, revision):
                config, self._uses_hub = _fetch_config(model, self.CONFIG, revision), True
            self.folder, self.commit = config.parent, hub.commit_of(config)
            self.source = model if self._uses_hub else str(self.folder)
        self.config = self.read_json(self.CONFIG)
        self.options = {"revision": self.commit, "trust_remote_code": trust_remote_code}

    @property
    def text_config(self) -> Json:
        return self.config | (self.config.get("text_config") or {})

    @property
    def mlx_quantization(self) -> Json:
        settings = self.config.get("quantization")
        return settings if isinstance(settings, dict) and settings.get("bits") else {}

    @property
    def why_plain(self) -> str | None:
        """Why it must take the plain path, transformers' `generate()`."""
        for adapter in self.adapters:
            if adapter["peft_type"] not in _LAYER_ADAPTERS:
                return "its kind of adapter is run by PEFT itself"
            if special := next(filter(adapter.get, ("alora_invocation_tokens", "target_parameters")), None):
                return f"an adapter with `{special}` is run by PEFT itself"
        return None

    @cached_property
    def is_for_mlx(self) -> bool:
        """MLX renames and reorders some weights. If they are not quantized, only the safetensors header shows it."""
        return bool(self.mlx_quantization) or self._weights_metadata().get("format") == "mlx"

    def safetensors_names(self) -> list[str]:
        names = hub_files(self.source, self.commit) if self._uses_hub else [one.name for one in self.folder.iterdir()]
        return sorted(fnmatch.filter(names, "model*.safetensors"))

    @cached_property
    def generation_config(self) -> Json:
        return self.read_json("generation_config.json")

    @cached_property
    def sha256(self) -> str | None:
        """None for a Hub model, which its commit identifies."""
        return None if self.commit else self._hash_of([*_SMALL_FILES, "*.safetensors", "pytorch_model*.bin"])

    @cached_property
    def context(self) -> int | None:
        fields = self.text_config
        if "model_type" in fields and not any(name in fields for name in _CONTEXT_FIELDS):
            from transformers import CONFIG_MAPPING

            # A saved config may leave out what equals its class's default.
            if fields["model_type"] in CONFIG_MAPPING:
                fields = CONFIG_MAPPING[fields["model_type"]]().get_text_config().to_dict()
        positions = next((int(fields[name]) for name in _CONTEXT_FIELDS if fields.get(name)), None)
        return positions and positions - max((one.get("num_virtual_tokens") or 0 for one in self.adapters), default=0)

    @cached_property
    def tokenizer(self) -> Any:
        return self._read_tokenizer()

    @property
    def template(self) -> Any:
        """A multimodal model may keep its template with its processor, where the tokenizer does not look."""
        templates = (self.read_json(name).get("chat_template") for name in _PROCESSOR_FILES)
        return self.tokenizer.chat_template or next(filter(None, templates), None)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        tokenizer, source = self.tokenizer, self.template
        sources = source if isinstance(source, dict) else {"default": source}
        ends = [fields.get("eos_token_id") for fields in (self.generation_config, self.config, self.text_config)]
        ends = [self.extra_eos_token_id, *ends, tokenizer.eos_token_id]
        ids = [one for end in ends for one in (end if isinstance(end, list) else [end])]
        names = (tokenizer.convert_ids_to_tokens(one) for one in ids if one is not None and 0 <= one < len(tokenizer))
        variables = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
        template = Template(sources["default"], variables, sources.get("tool_use")) if sources.get("default") else None
        token_id, markers = tokenizer.get_vocab().get, _declared_markers(tokenizer)
        return Vocabulary(template, tuple(filter(None, names)), token_id, markers, self.generation_config)

    def encode(self, text: str) -> list[int]:
        """The template has written any BOS already."""
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def model_info(self, backend: str, dtype: str | None, quantization: str | None, flags: Json) -> ModelInfo:
        recorded = {"model": self.name, "revision": self.commit} | flags
        return ModelInfo(self.name, backend, self.commit, self.sha256, dtype, quantization, flags=recorded)

    def check_runnable(self) -> None:
        if not self.config:
            inside = sorted(path.parent.name for path in self.folder.glob("*/*config.json"))
            example = f", such as {self.folder / inside[0]}" if inside else ""
            raise DevicemarkError(
                f"{self.source} has no config.json. Give --model the folder that a model was saved to{example}."
            )
        if "auto_map" in self.config and not self.trust_remote_code:
            import transformers

            known = self.config.get("model_type") in transformers.CONFIG_MAPPING
            if not known or not all(hasattr(transformers, name) for name in self.config.get("architectures") or ()):
                raise self._needs_trust()
        if self.mlx_quantization:
            raise self._only_for_mlx()
        # Remote code may implement its own quantization. If it does not, loading reports the scales as unused.
        if not ("auto_map" in self.config and self.trust_remote_code):
            check_quantization(self.name, self.config)

    def load(self, dtype: str, device: Any) -> Any:
        """A new copy of the model, which the engine may modify."""
        from devicemark.engine.loading import load_model

        folder = self.download_weights()
        try:
            return load_model(self.source, self.options, dtype, device, folder)
        except DevicemarkError as error:
            if self.is_for_mlx and not isinstance(error, RunStopped):
                raise self._only_for_mlx() from error
            raise

    def describe(self) -> Json:
        """More fields for the `runtime` of setup.json."""
        return {}

    def read_json(self, name: str) -> Json:
        """Empty if the model has no such file."""
        return read_object(self.folder / name) if self._has(name) else {}

    def download_weights(self) -> Path:
        """Fetches the files that transformers would choose, because it would show no progress."""
        found = next(filter(self._has, _WEIGHT_FILES), "") if self._uses_hub else ""
        if found.endswith(".json"):
            self.download(sorted(set(self.read_json(found).get("weight_map", {}).values())))
        return self.folder

    def download(self, names: list[str]) -> None:
        if absent := next((name for name in names if not self._has(name)), None):
            raise DevicemarkError(f"{self.name} lacks {absent}, which holds some of its weights. Check --revision.")

    def licence(self) -> str | None:
        """The tag in the front matter of the model's card."""
        if self._uses_hub:
            with contextlib.suppress(hub.HubError):
                hub.fetch(self.source, "README.md", self.commit)
        card = self.folder / "README.md"
        text = card.read_text("utf-8", "replace") if card.is_file() else ""
        tag = re.search(r"^license:\s*['\"]?([\w.-]+)", text.partition("\n---")[0], re.MULTILINE)
        return tag[1] if tag else None

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self._weights_in(self.folder))

    def _weights_in(self, folder: Path) -> list[Path]:
        return next(filter(None, (list(folder.glob(pattern)) for pattern in self.WEIGHTS)), [])

    def _weights_metadata(self) -> Json:
        """Downloads no weights. Errors are ignored here, since loading the weights reports them."""
        from huggingface_hub import HfApi
        from safetensors import safe_open

        with contextlib.suppress(Exception):
            if path := next(self.folder.glob("model*.safetensors"), None):
                with safe_open(path, "numpy") as file:
                    return file.metadata() or {}
            if self._uses_hub and (names := self.safetensors_names()):
                header = HfApi().parse_safetensors_file_metadata(self.source, names[0], revision=self.commit)
                return header.metadata
        return {}

    def _hash_of(self, patterns: list[str]) -> str:
        paths = {path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()}
        return json_hash({path.name: file_hash(path) for path in paths})

    def _read_tokenizer(self, **options: Any) -> Any:
        transformers = quiet_transformers()
        try:
            # Where mistral-common is installed, transformers would prefer its tokenizer, which has no template.
            options |= self.options | {"mistral_format": False}
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.source, **options)
            if not tokenizer.encode("Is 7 a prime?", add_special_tokens=False):
                raise ValueError("its vocabulary is empty")
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise self._needs_trust() from error
            raise DevicemarkError(
                f"Cannot load the tokenizer of {self.name}: {first_line(error)} "
                "Check that --model is a whole model, with its tokenizer's files."
            ) from error
        return tokenizer

    def _has(self, name: str) -> bool:
        """Fetches the file into `folder` if it is on the Hub."""
        if self._uses_hub and self.commit:
            try:
                hub.fetch(self.source, name, self.commit)
            except hub.HubError as error:
                # The file may change the replies, so it is skipped only if it does not exist.
                if not hub.is_known_absent(self.source, name, self.commit, error):
                    raise DevicemarkError(f"Cannot get {self.name}'s {name}: {error}.") from error
        return (self.folder / name).is_file()

    def _only_for_mlx(self) -> DevicemarkError:
        return DevicemarkError(
            f"{self.name} was converted for MLX, and transformers cannot read its weights. "
            "Give the model that it was converted from, or run a chat battery with --backend mlx."
        )

    def _needs_trust(self) -> DevicemarkError:
        return DevicemarkError(
            f"{self.name} comes with its own Python code. Read that code, and if you trust it, add --trust-remote-code."
        )


def quiet_transformers() -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers


def _fetch_config(model: str, name: str, revision: str | None) -> Path:
    try:
        return hub.fetch(model, name, revision)
    except hub.HubError as error:
        options = "--model and --revision" if revision else "--model"
        raise DevicemarkError(
            f"Cannot get the model {model}: {error}. Check {options}, or give a local folder. "
            "For a GGUF repository, write owner/repo:Q4_K_M."
        ) from error


def _declared_markers(tokenizer: Any) -> Markers | None:
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    thought = fields.get("reasoning_content") or fields.get("thinking") or {}
    opener, closer = thought.get("open"), thought.get("close")
    return Markers(opener, closer) if isinstance(opener, str) and isinstance(closer, str) else None
