"""Finding a GGUF, and reading its template, tokens and quantization from its header."""

import mmap
import re
import struct
from pathlib import Path
from typing import Any

from devicemark.chat.template import Template, Vocabulary
from devicemark.core.options import ModelOptions
from devicemark.runtimes.artifact import Artifact, mapped, parsing
from devicemark.runtimes.base import ModelInfo
from devicemark.runtimes.llama_cpp.tuning import Shape
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import file_hash

_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
# A suffix that makes a tag name another quantization: Q4_K is not Q4_K_M, nor Q4_0 Q4_0_4_8.
_TAG_SUFFIX = r"_(\d+|x*[sml]|k|nl)(?![a-z0-9])"
# Words that mark an auxiliary file: a draft head, a vocoder, per-layer embeddings or an adapter.
_AUXILIARY = re.compile(
    r"(?<![a-z])(mtp|nextn|draft(?:er)?|assistant|eagle|dflash|dspark|vocoder|ple|lora|adapter)(?![a-z])"
)
# By `general.type`, or else by `general.architecture`.
_AUXILIARY_KINDS = {
    "adapter": "an adapter",
    "imatrix": "an importance matrix",
    **dict.fromkeys(("mmproj", "clip"), "a projector for images or sound"),
    **dict.fromkeys(("eagle3", "dflash", "gemma4-assistant"), "a draft head for another model"),
}
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


class GgufFile(Artifact):
    def __init__(self, model: ModelOptions) -> None:
        remedy = "Give a GGUF's path, or owner/repo:Q4_K_M."
        super().__init__(model, ".gguf", remedy)
        if self.part and "/" not in self.part:
            self.path, self.part = self._download(self.part), self.part.upper()
        elif not self.path.is_file():
            raise DevicemarkError(f"There is no file {model.model}. {remedy}")
        header = read_header(self.path)
        for key in ("general.type", "general.architecture"):
            if kind := _AUXILIARY_KINDS.get(str(header.get(key))):
                raise DevicemarkError(f"{self.path.name} is {kind}, not a model. Give the model's own GGUF.")
        self.quantization = self.part or _quantization(header.get("general.file_type", -1))
        self.context: int | None = header.get(f"{header.get('general.architecture')}.context_length")
        self.vocabulary, self.shape = _vocabulary(header), Shape.from_header(header)

    @property
    def shards(self) -> list[Path]:
        paths = [self.path.with_name(name) for name in _shard_names(self.path.name)]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise DevicemarkError(f"The GGUF is split, and lacks {some(missing)}. Put every part in one folder.")
        return paths

    def info(self) -> ModelInfo:
        hashes = [file_hash(path) for path in self.shards]
        sha256 = hashes[0] if len(hashes) == 1 else json_hash(hashes)
        variant = None if self.quantization.lower() in self.name.lower() else self.quantization
        return self.model_info("gguf", sha256, None, self.quantization, variant)

    def _download(self, tag: str) -> Path:
        """Fetches every shard, and returns the first."""
        files = self.file_names()
        if not (names := choose_file(files, tag)):
            offered = some(_models_among(files, tag), 30) or "no GGUF of a model"
            remedy = "Name one's quantization after the colon."
            raise DevicemarkError(f"{self.name} has no {tag} file. It has {offered}. {remedy}")
        first, *_ = map(self.fetch, names)
        return first


def _quantization(file_type: int) -> str:
    from gguf import LlamaFileType

    names = {kind.value: kind.name.removeprefix("MOSTLY_").removeprefix("ALL_") for kind in LlamaFileType}
    return names.get(file_type, f"type{file_type}")


def _shard_names(first: str) -> list[str]:
    split = _SHARD.search(first)
    if split is None:
        return [first]
    return [f"{first[: split.start()]}-{nth + 1:05}-of-{split[1]}.gguf" for nth in range(int(split[1]))]


def choose_file(files: list[str], tag: str) -> list[str]:
    """The tag may be anywhere in a name. Of several matches, one that ends with it wins, and then the shortest."""
    named = re.compile(rf"(?<![a-z0-9]){re.escape(tag.lower())}(?![a-z0-9]|{_TAG_SUFFIX})")
    matches = {}
    for name in _models_among(files, tag):
        stem = _SHARD.sub(".gguf", name).lower().removesuffix(".gguf")
        if named.search(stem):
            # This word marks both an importance matrix and a model that was quantized with one.
            matches[name] = "imatrix" in stem, not stem.endswith(tag.lower()), len(stem)
    return _shard_names(min(matches, key=matches.__getitem__)) if matches else []


def _models_among(files: list[str], tag: str) -> list[str]:
    """Keeps the files with the fewest auxiliary words, since a model's own name may have one, such as MTP."""
    asked = _AUXILIARY.findall(tag.lower())
    counts = {
        name: sum(word not in asked for word in _AUXILIARY.findall(name.lower()))
        for name in files
        if name.lower().endswith(".gguf") and "mmproj" not in name.lower()
    }
    not_imatrix = [count for name, count in counts.items() if "imatrix" not in name.lower()]
    return [name for name, count in counts.items() if count <= min(not_imatrix or counts.values())]


def read_header(path: Path) -> Json:
    with parsing(path, "GGUF", "convert"), mapped(path) as data:
        if data.read(4) != b"GGUF" or _read(data, 4) < 2:
            raise ValueError("no GGUF signature")
        _, count = _read(data, 10), _read(data, 10)
        return {_read(data, _STRING): _read(data, _read(data, 4)) for _ in range(count)}


def _read(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(_read(data, 10)).decode("utf-8", "replace")
    if kind == _ARRAY:
        inner, count = _read(data, 4), _read(data, 10)
        return [_read(data, inner) for _ in range(count)]
    layout = "<" + _NUMBERS[kind]
    return struct.unpack(layout, data.read(struct.calcsize(layout)))[0]


def _vocabulary(header: Json) -> Vocabulary:
    tokens: list[str] = header.get("tokenizer.ggml.tokens", [])
    ids = {kind: header.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("bos", "eos", "eot", "eom")}
    names = {kind: tokens[token] for kind, token in ids.items() if token is not None and token < len(tokens)}
    source = header.get("tokenizer.chat_template")
    variables = {f"{kind}_token": name for kind, name in names.items()}
    template = Template(source, variables, header.get("tokenizer.chat_template.tool_use")) if source else None
    keys = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
    sampling = {name: header.get(f"general.sampling.{key}") for name, key in keys.items()}
    ends = tuple(name for kind, name in names.items() if kind != "bos")
    return Vocabulary(template, ends, {token: index for index, token in enumerate(tokens)}.get, None, sampling)
