"""What runs the model."""

from dataclasses import dataclass

from devicemark.options.base import Options, option


@dataclass(frozen=True)
class RuntimeOptions(Options):
    backend: str | None = option(
        None,
        None,
        "Default: whichever the model's files are for.",
        choices=("transformers", "gguf", "mlx", "litert", "onnx", "executorch"),
    )
    dtype: str | None = option(
        None,
        None,
        "Default: what is fast on the device, and float32 for a likelihood suite.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    device: str | None = option(None, "D", "cpu, cuda, cuda:1 or mps. Default: the fastest.", local=True)
    plain: bool = option(False, None, "Use transformers' generate() instead of the engine.")
    llama_server: str | None = option(
        None, "PATH", "Default: $DEVICEMARK_LLAMA_SERVER, else the one on PATH.", local=True
    )
    executorch_python: str | None = option(
        None, "PATH", "The Python that has ExecuTorch. Default: $DEVICEMARK_EXECUTORCH_PYTHON, else ours.", local=True
    )
    batch_size: int | None = option(None, "N", "The most sequences at once. For a GGUF, the slots.", number=int)
    cache_gb: float | None = option(None, "GB", "The engine's memory budget, beside the weights.", number=float)


@dataclass(frozen=True)
class ServerOptions(Options):
    server: str | None = option(None, "URL", "An OpenAI-style server. Its key comes from $DEVICEMARK_API_KEY.")
    concurrency: int | None = option(None, "N", "Server: requests at once.", number=int)
    route: str | None = option(
        None, None, "Server: token ids or chat. Default: token ids where possible.", choices=("auto", "tokens", "chat")
    )
    tokenizer: str | None = option(None, "M", "The Hub id or folder of the tokenizer, for a server or a .pte.")
