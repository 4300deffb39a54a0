"""Choosing among the variants of an ONNX export, and reading its settings and its tokenizer."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from devicemark.core.options import ModelOptions
from devicemark.runtimes.artifact import Artifact
from devicemark.runtimes.base import public_name
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_object

CONFIG = "genai_config.json"
_SMALL_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")


class _Settings(BaseModel):
    context_length: PositiveInt
    vocab_size: PositiveInt
    decoder: dict[str, Any]
    eos_token_id: int | list[int] = []


class OnnxFolder(Artifact):
    def __init__(self, model: ModelOptions) -> None:
        super().__init__(model, CONFIG, "Give an export's folder, or its owner/repo.")
        if self.path.is_file():
            self.path, self.name = self.path.parent, public_name(str(self.path.parent))
        names = [PurePosixPath(name) for name in self.file_names(f"**/{CONFIG}")]
        self._variant = variant = self._choose_variant([str(name.parent) for name in names if name.name == CONFIG])
        self.path = self.fetch(str(variant / CONFIG)).parent
        if self.on_hub:
            self.part = str(variant) if variant.name else None
            for name in names:
                if name.parent == variant and name.suffix in _SMALL_FILES:
                    self.fetch(str(name))
        config = read_object(self.path / CONFIG)
        self._model_config = config.get("model")
        try:
            self.settings = _Settings.model_validate(self._model_config)
        except ValidationError as error:
            field = ".".join(map(str, ["model", *error.errors()[0]["loc"][:1]]))
            raise DevicemarkError(f"{self.path / CONFIG} has no valid `{field}`. Export the model again.") from error
        self.files = ModelFiles(str(self.path), None, model.trust_remote_code)
        # An export has its end tokens and its settings for sampling here, and no generation_config.json.
        self.files.generation_config = self.files.generation_config or config.get("search") or {}
        self.files.extra_eos_token_id = self.settings.eos_token_id

    def values_of(self, key: str) -> list[str]:
        """The values of this key at any depth, since each part of the model has its own settings."""
        return list(_values_of(key, self._model_config))

    def file(self, name: str) -> Path:
        """Downloaded now, if the export is on the Hub."""
        if self.on_hub:
            self.fetch(str(self._variant / name))
        if not (self.path / name).is_file():
            raise DevicemarkError(f"{self.path} lacks {name}. Copy the whole folder, or export the model again.")
        return self.path / name

    def _choose_variant(self, variants: list[str]) -> PurePosixPath:
        if not variants:
            raise DevicemarkError(
                f"{self.name} has no {CONFIG}, so it is not an export for ONNX Runtime GenAI. "
                "Make one with `python -m onnxruntime_genai.models.builder`."
            )
        wanted = (self.part or ".").strip("/").lower()
        # One variant's name is often the start of another's.
        tests = [
            lambda path: path == wanted,
            lambda path: PurePosixPath(path).name == wanted,
            lambda path: not self.part or wanted in path,
        ]
        return PurePosixPath(self.choose(variants, tests, "folder"))


def _values_of(key: str, tree: Any) -> Iterator[str]:
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for name, value in branches:
        if name == key and isinstance(value, str) and value:
            yield value
        yield from _values_of(key, value)
