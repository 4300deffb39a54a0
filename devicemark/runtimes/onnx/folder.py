"""Finding an ONNX export among a maker's variants, and reading its settings and its tokenizer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from devicemark.chat.template import Vocabulary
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
        self.path, self._trust = self.fetch(str(variant / CONFIG)).parent, model.trust_remote_code
        if self.on_hub:
            self.part = str(variant) if variant.name else None
            for name in names:
                if name.parent == variant and name.suffix in _SMALL_FILES:
                    self.fetch(str(name))
        self._described = read_object(self.path / CONFIG).get("model")
        try:
            self.settings = _Settings.model_validate(self._described)
        except ValidationError as error:
            field = ".".join(map(str, ["model", *error.errors()[0]["loc"][:1]]))
            raise DevicemarkError(f"{self.path / CONFIG} has no valid `{field}`. Export the model again.") from error

    @cached_property
    def tokenizer_files(self) -> ModelFiles:
        return ModelFiles(str(self.path), None, self._trust)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The export has no generation_config.json: its end tokens are in genai_config.json."""
        own, tokenizer = self.tokenizer_files.vocabulary, self.tokenizer_files.tokenizer
        ends = self.settings.eos_token_id
        ids = [one for one in (ends if isinstance(ends, list) else [ends]) if 0 <= one < len(tokenizer)]
        names = filter(None, tokenizer.convert_ids_to_tokens(ids))
        return replace(own, end_tokens=(*names, *own.end_tokens))

    def values_of(self, key: str) -> list[str]:
        """Each part of the model has its own settings, at any depth."""
        return list(_values_of(key, self._described))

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
                f"{self.name} has no {CONFIG}, so it is no export for ONNX Runtime GenAI. "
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
