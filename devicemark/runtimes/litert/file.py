"""A .litertlm file: its template, tokens, tokenizer and context, read without loading the model."""

import io
import json
import mmap
from functools import cached_property
from typing import Any

from devicemark.chat.families import Markers
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.options import ModelOptions
from devicemark.runtimes.artifact import locate, missing_runtime
from devicemark.runtimes.litert.graph import Graph, read_graph
from devicemark.runtimes.litert.tokenizer import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer
from devicemark.support.errors import DevicemarkError, first_line

_TEXT_MODEL = "tf_lite_prefill_decode"
# Older files hold no template, but the text that stands before and after each role's turn.
_TEMPLATE_OF_AFFIXES = (
    "{% for message in messages %}"
    "{{ affixes[message.role][0] + message.content + affixes[message.role][1] }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ affixes.assistant[0] }}{% endif %}"
)


class LiteRtFile:
    def __init__(self, model: ModelOptions) -> None:
        try:
            import litert_lm
            import litert_lm_builder  # noqa: F401
            import sentencepiece  # noqa: F401
        except ImportError as error:
            raise missing_runtime("LiteRT-LM", "litert") from error
        litert_lm.set_min_log_severity(litert_lm.LogSeverity.ERROR)
        self.artifact = locate(model.model, model.revision, ".litertlm")
        try:
            self._sections = self._read_sections()
            self._metadata, self.tokenizer = self._read_metadata(), self._read_tokenizer()
        except DevicemarkError:
            raise
        except Exception as error:
            raise self._damaged(error) from error
        # The runtime takes only the first id of a longer start.
        self.start: int | None = next(iter(self._ids(self._metadata.start_token)), None)
        # It ends a reply on longer sequences too.
        self.stop_ids = [ids[0] for ids in map(self._ids, self._metadata.stop_tokens) if len(ids) == 1]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        ends = tuple(dict.fromkeys(map(self.tokenizer.name, self.stop_ids)))
        variables = {"eos_token": ends[0]} if ends else {}
        if self.start is not None:
            variables["bos_token"] = self.tokenizer.name(self.start)
        source = self._metadata.jinja_prompt_template or self._template_of_affixes()
        thoughts = (channel for channel in self._metadata.channels if channel.channel_name == "thought")
        markers = next((Markers(one.start, one.end) for one in thoughts if one.start and one.end), None)
        return Vocabulary(Template(source, variables) if source else None, ends, self.tokenizer.token_id, markers)

    @cached_property
    def graph(self) -> Graph:
        try:
            return read_graph(self._section("TFLiteModel"))
        except DevicemarkError:
            raise
        except Exception as error:
            raise self._damaged(error) from error

    @cached_property
    def context(self) -> int:
        import litert_lm

        cache_length = self.graph.cache_length
        try:
            with litert_lm.ModelInfo(self.artifact.path) as info:
                stated, can_grow = int(info.max_context_tokens), info.is_dynamic_context
        except RuntimeError as error:
            raise self._damaged(error) from error
        # A file may state more than its cache holds, and the runtime would then end replies in silence.
        lengths = [length for length in (stated, None if can_grow else cache_length) if length and length > 0]
        if not lengths:
            raise DevicemarkError(
                f"{self.artifact.name} does not show its context, so a reply that filled it would look finished. "
                "Export it again with --cache_length."
            )
        return min(lengths)

    def _read_sections(self) -> dict[str, memoryview]:
        """The text model's, by kind. A file may hold models for images and sound too."""
        from litert_lm_builder import litertlm_core, litertlm_peek

        with self.artifact.path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        listed = litertlm_peek.read_litertlm_header(str(self.artifact.path), io.StringIO()).SectionMetadata()
        sections: dict[str, memoryview] = {}
        for section in map(listed.Objects, range(listed.ObjectsLength())):
            if section.EndOffset() > len(data):
                raise ValueError("it ends too soon")
            if (litertlm_peek.get_model_type(section) or _TEXT_MODEL).lower() == _TEXT_MODEL:
                kind = litertlm_core.any_section_data_type_to_string(section.DataType())
                sections.setdefault(kind, data[section.BeginOffset() : section.EndOffset()])
        return sections

    def _section(self, kind: str) -> memoryview:
        if kind not in self._sections:
            raise DevicemarkError(
                f"{self.artifact.name} holds no language model for a CPU: it has no {kind} section for text. "
                "Give the file that is for no particular processor or browser."
            )
        return self._sections[kind]

    def _read_metadata(self) -> Any:
        from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

        return LlmMetadata.FromString(bytes(self._section("LlmMetadataProto")))

    def _read_tokenizer(self) -> Tokenizer:
        if "SP_Tokenizer" in self._sections:
            return SentencePieceTokenizer(bytes(self._section("SP_Tokenizer")))
        return HuggingFaceTokenizer(bytes(self._section("HF_Tokenizer_Zlib")))

    def _ids(self, token: Any) -> list[int]:
        """The file gives a token by its ids or by its text."""
        if not token.token_str:
            return list(token.token_ids.ids)
        whole = self.tokenizer.token_id(token.token_str)
        return self.tokenizer.encode(token.token_str) if whole is None else [whole]

    def _template_of_affixes(self) -> str | None:
        turns = self._metadata.prompt_templates
        if not (turns.user.prefix or turns.model.prefix):
            return None
        roles = {"system": turns.system if turns.system.prefix else turns.user, "user": turns.user}
        affixes = {role: [turn.prefix, turn.suffix] for role, turn in (roles | {"assistant": turns.model}).items()}
        return "{% set affixes = " + json.dumps(affixes, ensure_ascii=False) + " %}" + _TEMPLATE_OF_AFFIXES

    def _damaged(self, error: Exception) -> DevicemarkError:
        return DevicemarkError(
            f"{self.artifact.name} is not a whole .litertlm file ({first_line(error)}). Download or export it again."
        )
