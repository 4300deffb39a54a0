"""llama-server's slots and fast settings, from the model's header and the machine. None changes what is decoded."""

from dataclasses import dataclass

from devicemark.support.data import Json

_MOST_SLOTS_ON_A_CPU, _MOST_SLOTS_ON_A_GPU = 16, 64
# The rest is for llama.cpp's own buffers, recurrent state, the scorers and everything else on the machine.
_SHARE_OF_FREE_MEMORY = 0.5
# Keys and values are held in 16 bits.
_CACHE_VALUE_BYTES = 2


@dataclass(frozen=True)
class Shape:
    # Of keys and values for one token. A window or a shared cache only makes it less.
    token_bytes: int
    # No layer is recurrent or has a window. Those cannot be rolled back for free, as a wrong draft needs.
    is_plain: bool

    @classmethod
    def from_header(cls, header: Json) -> "Shape":
        prefix = f"{header.get('general.architecture')}."
        fields = {name.removeprefix(prefix): value for name, value in header.items() if name.startswith(prefix)}
        layers = fields.get("block_count", 0)
        heads = fields.get("attention.head_count", 1)
        usual_width = fields.get("embedding_length", 0) // max(1, max(heads) if isinstance(heads, list) else heads)
        widths = fields.get("attention.key_length", usual_width) + fields.get("attention.value_length", usual_width)
        # A hybrid lists each layer's heads, or says how often a layer attends.
        key_heads = fields.get("attention.head_count_kv", heads)
        if not isinstance(key_heads, list):
            key_heads = [key_heads] * (layers // fields.get("full_attention_interval", 1))
        has_state = any(name.startswith(("ssm.", "shortconv.", "wkv.", "attention.sliding_window")) for name in fields)
        return cls(sum(key_heads) * widths * _CACHE_VALUE_BYTES, is_plain=not has_state)

    def slots(self, context: int, free_bytes: int, on_cpu: bool) -> int:
        fitting = int(free_bytes * _SHARE_OF_FREE_MEMORY) // max(1, context * self.token_bytes)
        return max(1, min(fitting, _MOST_SLOTS_ON_A_CPU if on_cpu else _MOST_SLOTS_ON_A_GPU))

    def fast_flags(self, on_cpu: bool, drafts: bool, usage: str) -> list[str]:
        """`usage` is the program's help, since builds differ in what they take."""
        flags = []
        if on_cpu and self.is_plain and "--flash-attn [on|off" in usage:
            flags += ["--flash-attn", "off"]
        if drafts and self.is_plain and "ngram-mod" in usage:
            flags += ["--spec-type", "ngram-mod"]
        return flags
