"""The thinker as LiteRT-LM's exporter wrote it, and the same weights packed as other makers pack theirs."""

import tempfile
from pathlib import Path

from support.commands import CASES

THINKER = CASES / "litert/thinker.litertlm"
CONTEXT = 512
# The ids of two bytes that no text of the script holds.
_UNKNOWN, _BOS = 200, 201


def repacked(path, change=None, sentencepiece=False, weights=None):
    """`change` edits the file's LlmMetadata, and `weights` the bytes of its graph."""
    import litert_lm_builder
    from google.protobuf import text_format
    from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

    with tempfile.TemporaryDirectory() as name:
        parts = Path(name)
        litert_lm_builder.unpack(str(THINKER), name)
        [described], [graph], [packed] = map(parts.glob, ("LlmMetadata*", "*.tflite", "*.zlib"))
        metadata = text_format.Parse(described.read_text(), LlmMetadata())
        if change:
            change(metadata)
        described.write_text(text_format.MessageToString(metadata))
        if weights:
            graph.write_bytes(weights(graph.read_bytes()))
        if sentencepiece:
            (parts / "tokenizer.model").write_bytes(_as_sentencepiece(packed.read_bytes()))
            listing = (parts / "model.toml").read_text()
            listing = listing.replace(packed.name, "tokenizer.model").replace('"HF_Tokenizer"', '"SP_Tokenizer"')
            (parts / "model.toml").write_text(listing)
        litert_lm_builder.pack(str(parts / "model.toml"), str(path))
    return path


def _as_sentencepiece(packed):
    """The same ids in Gemma's manner: a BOS that is a control token, and markers that are pieces of their own."""
    import zlib

    from sentencepiece.sentencepiece_model_pb2 import ModelProto
    from tokenizers import Tokenizer

    source = Tokenizer.from_buffer(zlib.decompress(packed[8:]))
    model, kinds = ModelProto(), ModelProto.SentencePiece
    model.trainer_spec.model_type, model.trainer_spec.unk_id = model.trainer_spec.BPE, _UNKNOWN
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    special = {_UNKNOWN: ("<unk>", kinds.UNKNOWN), _BOS: ("<bos>", kinds.CONTROL)}
    special |= {token: (one.content, kinds.USER_DEFINED) for token, one in source.get_added_tokens_decoder().items()}
    for token in range(source.get_vocab_size()):
        text = source.decode([token])
        usual = (text.replace(" ", "▁"), kinds.NORMAL)
        unused = (f"<unused{token}>", kinds.UNUSED)
        piece, kind = special.get(token, usual if text.isascii() and text != "\0" else unused)
        model.pieces.add(piece=piece, type=kind, score=-token)
    return model.SerializeToString()
