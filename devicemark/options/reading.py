"""The model that reads a run's replies."""

from dataclasses import dataclass

from devicemark.options.base import Options, option


@dataclass(frozen=True)
class ReadingOptions(Options):
    model: str | None = option(None, "M", "The model that reads the replies: a Hub id, a folder or a GGUF.")
    revision: str | None = option(None, "R", "A branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")
    sample: int | None = option(None, "N", "Read only N replies, drawn anew each time.", number=int)
    dtype: str | None = option(
        None, None, "Default: float32. 16 bits need a wider tolerance.", choices=("float32", "bfloat16", "float16")
    )
    device: str | None = option(None, "D", "cpu, cuda, cuda:1 or mps. Default: the fastest.")
    llama_server: str | None = option(None, "PATH", "Default: $DEVICEMARK_LLAMA_SERVER, else the one on PATH.")
