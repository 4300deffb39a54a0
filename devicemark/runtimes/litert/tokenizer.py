"""The two kinds of tokenizer that a .litertlm may hold. Neither adds a token of its own."""

import zlib


class HuggingFaceTokenizer:
    def __init__(self, section: bytes) -> None:
        import tokenizers

        # The first eight bytes hold its size.
        self._core = tokenizers.Tokenizer.from_buffer(zlib.decompress(section[8:]))
        self._core.no_padding()
        self._core.no_truncation()

    def encode(self, text: str) -> list[int]:
        return list(self._core.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._core.decode(ids, skip_special_tokens=False))

    def token_id(self, name: str) -> int | None:
        return self._core.token_to_id(name)

    def name(self, token: int) -> str:
        return self.decode([token])


class SentencePieceTokenizer:
    """It neither reads a control token from text nor writes one, and a BOS is such a token."""

    def __init__(self, section: bytes) -> None:
        import sentencepiece

        self._core = sentencepiece.SentencePieceProcessor(model_proto=section)

    def encode(self, text: str) -> list[int]:
        return list(self._core.encode(text))

    def decode(self, ids: list[int]) -> str:
        return str(self._core.decode(ids))

    def token_id(self, name: str) -> int | None:
        token = int(self._core.piece_to_id(name))
        return token if self.name(token) == name else None

    def name(self, token: int) -> str:
        return str(self._core.id_to_piece(token))


Tokenizer = HuggingFaceTokenizer | SentencePieceTokenizer


class Prompts:
    """From text to ids, and back to the text from which the runtime makes the same ids."""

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
        """Without the start token, which the runtime puts first whether or not the text has one."""
        ids = prompt[1:] if prompt[0] == self._start else prompt
        known = max((key for key in self._texts if tuple(ids[: len(key)]) == key), key=len)
        decode = self._tokenizer.decode
        return self._texts[known] + decode(ids)[len(decode(list(known))) :]
