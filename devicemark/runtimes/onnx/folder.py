"""Finding an ONNX export among a maker's variants, and reading its settings and its tokenizer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from devicemark.chat.template import Vocabulary
from devicemark.core.options import ModelOptions
from devicemark.runtimes.artifact import HUB_ADDRESS, Artifact, hub_files
from devicemark.runtimes.base import public_name
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support import hub
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import read_object

CONFIG = "genai_config.json"
_SMALL_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")


class _Settings(BaseModel):
    context_length: PositiveInt
    vocab_size: PositiveInt
    decoder: dict[str, Any]
    eos_token_id: int | list[int] = []


class OnnxFolder:
    def __init__(self, model: ModelOptions) -> None:
        on_disk = Path(model.model).expanduser().exists()
        self.artifact = _find_on_disk(model) if on_disk else self._fetch_small_files(model)
        self.path, self._trust = self.artifact.path, model.trust_remote_code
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

    def named(self, key: str) -> list[str]:
        """Each part of the model has its own settings, at any depth."""
        return list(_values_of(key, self._described))

    def file(self, name: str) -> Path:
        """Downloaded now, if the export is on the Hub."""
        if self.artifact.commit:
            _fetch(self.artifact.name, str(self._variant / name), self.artifact.commit)
        if not (self.path / name).is_file():
            raise DevicemarkError(f"{self.path} lacks {name}. Copy the whole folder, or export the model again.")
        return self.path / name

    def _fetch_small_files(self, model: ModelOptions) -> Artifact:
        address = HUB_ADDRESS.fullmatch(model.model)
        if address is None:
            raise DevicemarkError(f"There is no folder {model.model}. Give an export's folder, or its owner/repo.")
        repo, part = address["repo"], address["part"]
        names = [PurePosixPath(name) for name in hub_files(repo, model.revision)]
        variants = [name.parent for name in names if name.name == CONFIG]
        self._variant = _choose(variants, part, repo, f"Choose one as {repo}:PART_OF_ITS_PATH")
        config = _fetch(repo, str(self._variant / CONFIG), model.revision)
        commit = hub.commit_of(config)
        for name in names:
            if name.parent == self._variant and name.suffix in _SMALL_FILES:
                _fetch(repo, str(name), commit)
        return Artifact(config.parent, repo, commit, str(self._variant) if self._variant.name else None)


def _find_on_disk(model: ModelOptions) -> Artifact:
    if model.revision:
        raise DevicemarkError("--revision applies to a Hub id, and this model is on disk. Leave it out.")
    path = Path(model.model).expanduser()
    folder = path.parent if path.is_file() else path
    name = public_name(str(folder))
    if not (folder / CONFIG).is_file():
        variants = [PurePosixPath(one.parent.relative_to(folder).as_posix()) for one in folder.rglob(CONFIG)]
        folder /= _choose(variants, None, str(folder), "Give --model the folder of one")
    return Artifact(folder, name)


def _choose(variants: list[PurePosixPath], part: str | None, holder: str, cure: str) -> PurePosixPath:
    if not variants:
        raise DevicemarkError(
            f"{holder} has no {CONFIG}, so it is no export for ONNX Runtime GenAI. "
            "Make one with `python -m onnxruntime_genai.models.builder`."
        )
    wanted = (part or ".").strip("/").lower()
    # One variant's name is often the start of another's.
    whole = [one for one in variants if str(one).lower() == wanted]
    by_name = [one for one in variants if one.name.lower() == wanted]
    matches = whole or by_name or [one for one in variants if not part or wanted in str(one).lower()]
    if len(matches) != 1:
        offered = some(sorted(map(str, matches or variants)), 30)
        raise DevicemarkError(f"{holder} has these exports: {offered}. {cure}.")
    return matches[0]


def _fetch(repo: str, name: str, revision: str | None) -> Path:
    try:
        return hub.fetch(repo, name, revision)
    except hub.HubError as error:
        raise DevicemarkError(f"Cannot get {name} from {repo}: {error}.") from error


def _values_of(key: str, tree: Any) -> Iterator[str]:
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for name, value in branches:
        if name == key and isinstance(value, str) and value:
            yield value
        yield from _values_of(key, value)
