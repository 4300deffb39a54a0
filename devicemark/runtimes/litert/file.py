"""A .litertlm file: its template, tokens, tokenizer and context, read without loading the model."""

import io
import json
from functools import cached_property
from typing import Any

from devicemark.chat.families import Markers
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.options import ModelOptions
from devicemark.runtimes.artifact import SingleFile, import_extra, mapped, parsing
from devicemark.runtimes.litert.graph import Graph, read_graph
from devicemark.runtimes.litert.tokenizer import hugging_face_tokenizer, sentencepiece_tokenizer
from devicemark.support.errors import DevicemarkError

_TEXT_MODEL = "tf_lite_prefill_decode"
# Older files have no template, only a prefix and a suffix for each role.
_TEMPLATE_OF_AFFIXES = (
    "{% for message in messages %}"
    "{{ affixes[message.role][0] + message.content + affixes[message.role][1] }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ affixes.assistant[0] }}{% endif %}"
)


class LiteRtFile(SingleFile):
    def __init__(self, model: ModelOptions) -> None:
        self.litert_lm = import_extra("LiteRT-LM", "litert", "litert_lm", "litert_lm_builder", "sentencepiece")
        from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

        self.litert_lm.set_min_log_severity(self.litert_lm.LogSeverity.ERROR)
        super().__init__(model, ".litertlm")
        with parsing(self.name, ".litertlm"):
            self._sections = self._read_sections()
            self._metadata = LlmMetadata.FromString(bytes(self._section("LlmMetadataProto")))
            if "SP_Tokenizer" in self._sections:
                self.tokenizer = sentencepiece_tokenizer(bytes(self._section("SP_Tokenizer")))
            else:
                self.tokenizer = hugging_face_tokenizer(bytes(self._section("HF_Tokenizer_Zlib")))
        # The runtime uses only the first id of the start token.
        self.start: int | None = next(iter(self._ids(self._metadata.start_token)), None)
        # The runtime applies the stop sequences of several tokens itself.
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
        template, sampler = Template(source, variables) if source else None, self._metadata.sampler_params
        sampling = {
            "do_sample": sampler.k != 1,
            "temperature": sampler.temperature,
            "top_k": sampler.k,
            "top_p": sampler.p,
        }
        return Vocabulary(template, ends, self.tokenizer.token_id, markers, sampling)

    def read_graph_and_context(self) -> tuple[Graph, int]:
        with parsing(self.name, ".litertlm"):
            graph = read_graph(self._section("TFLiteModel"))
            with self.litert_lm.ModelInfo(self.path) as info:
                stated, can_grow = int(info.max_context_tokens), info.is_dynamic_context
        # A file may state more than its cache holds, and the runtime would then cut replies with no error.
        lengths = [length for length in (stated, None if can_grow else graph.cache_length) if length and length > 0]
        if not lengths:
            raise DevicemarkError(
                f"{self.name} does not show its context, so a reply that filled it would look finished. "
                "Export it again with --cache_length."
            )
        return graph, min(lengths)

    def _read_sections(self) -> dict[str, memoryview]:
        """The text model's sections, by kind. A file may also hold vision and audio models."""
        from litert_lm_builder import litertlm_core, litertlm_peek

        data = memoryview(mapped(self.path))
        listed = litertlm_peek.read_litertlm_header(str(self.path), io.StringIO()).SectionMetadata()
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
                f"{self.name} holds no language model for a CPU: it has no {kind} section for text. "
                "Give the generic file, not one built for an NPU, a GPU or a browser."
            )
        return self._sections[kind]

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
