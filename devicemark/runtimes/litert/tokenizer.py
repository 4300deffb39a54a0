"""The two kinds of tokenizer that a .litertlm may hold. Neither adds special tokens."""

import zlib
from collections.abc import Callable
from typing import NamedTuple


class Tokenizer(NamedTuple):
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    token_id: Callable[[str], int | None]
    name: Callable[[int], str]
    size: int


def hugging_face_tokenizer(section: bytes) -> Tokenizer:
    import tokenizers

    # The first eight bytes hold its size.
    core = tokenizers.Tokenizer.from_buffer(zlib.decompress(section[8:]))
    core.no_padding()
    core.no_truncation()
    return Tokenizer(
        encode=lambda text: core.encode(text, add_special_tokens=False).ids,
        decode=lambda ids: core.decode(ids, skip_special_tokens=False),
        token_id=core.token_to_id,
        name=lambda token: core.decode([token], skip_special_tokens=False),
        size=core.get_vocab_size(),
    )


def sentencepiece_tokenizer(section: bytes) -> Tokenizer:
    """It neither encodes nor decodes control tokens, such as the BOS."""
    import sentencepiece

    core = sentencepiece.SentencePieceProcessor(model_proto=section)
    ids = {core.id_to_piece(token): token for token in range(core.vocab_size())}
    return Tokenizer(core.encode, core.decode, ids.get, core.id_to_piece, core.vocab_size())


class Prompts:
    """Encodes prompts, and remembers their text, because the runtime takes only text."""

    def __init__(self, tokenizer: Tokenizer, start: int | None) -> None:
        self._tokenizer, self._start = tokenizer, start
        # Decoding does not always undo encoding: Llama 2's tokenizer gains a space after each special token.
        self._texts: dict[tuple[int, ...], str] = {(): ""}

    def encode(self, text: str) -> list[int]:
        first = []
        if self._start is not None and text.startswith(name := self._tokenizer.name(self._start)):
            first, text = [self._start], text.removeprefix(name)
        ids = self._tokenizer.encode(text)
        self._texts.setdefault(tuple(ids), text)
        return first + ids

    def text(self, prompt: list[int]) -> str:
        """Without the start token, which the runtime always adds."""
        ids = prompt[1:] if prompt[0] == self._start else prompt
        known = max((key for key in self._texts if tuple(ids[: len(key)]) == key), key=len)
        decode = self._tokenizer.decode
        return self._texts[known] + decode(ids)[len(decode(list(known))) :]
