"""llama-server's slots and fast settings, from the model's header and the machine. None changes what is decoded."""

from dataclasses import dataclass

from devicemark.support.data import Json

_MAX_CPU_SLOTS, _MAX_GPU_SLOTS = 16, 64
# The rest is for llama.cpp's own buffers, recurrent state, the scorers and everything else on the machine.
_SHARE_OF_FREE_MEMORY = 0.5
# Keys and values are held in 16 bits.
_CACHE_VALUE_BYTES = 2


@dataclass(frozen=True)
class Shape:
    # KV cache bytes for one token. With a sliding window or shared layers this is an upper bound.
    token_bytes: int
    # No layer is recurrent or has a sliding window. Those are costly to roll back after a rejected draft.
    full_attention: bool

    @classmethod
    def from_header(cls, header: Json) -> "Shape":
        prefix = f"{header.get('general.architecture')}."
        fields = {name.removeprefix(prefix): value for name, value in header.items() if name.startswith(prefix)}
        layers = fields.get("block_count", 0)
        heads = fields.get("attention.head_count", 1)
        usual_width = fields.get("embedding_length", 0) // max(1, max(heads) if isinstance(heads, list) else heads)
        widths = fields.get("attention.key_length", usual_width) + fields.get("attention.value_length", usual_width)
        # A hybrid model lists the heads of each layer, or the interval between its attention layers.
        key_heads = fields.get("attention.head_count_kv", heads)
        if not isinstance(key_heads, list):
            key_heads = [key_heads] * (layers // fields.get("full_attention_interval", 1))
        has_state = any(name.startswith(("ssm.", "shortconv.", "wkv.", "attention.sliding_window")) for name in fields)
        return cls(sum(key_heads) * widths * _CACHE_VALUE_BYTES, full_attention=not has_state)

    def slots(self, context: int, free_bytes: int, on_cpu: bool) -> int:
        fitting = int(free_bytes * _SHARE_OF_FREE_MEMORY) // max(1, context * self.token_bytes)
        return max(1, min(fitting, _MAX_CPU_SLOTS if on_cpu else _MAX_GPU_SLOTS))

    def fast_flags(self, on_cpu: bool, drafts: bool, usage: str) -> list[str]:
        """`usage` is the output of --help, since builds differ in their flags."""
        flags = []
        if on_cpu and self.full_attention and "--flash-attn [on|off" in usage:
            flags += ["--flash-attn", "off"]
        if drafts and self.full_attention and "ngram-mod" in usage:
            flags += ["--spec-type", "ngram-mod"]
        return flags
