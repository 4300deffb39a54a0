"""The runtimes that `--backend` names. To add one, write a `LocalBackend` and give it a row here.

`devicemark --help` imports this module, so a backend's own module is imported only when it is chosen.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from devicemark.runtimes.local import LocalBackend
    from devicemark.runtimes.model_files import ModelFiles


@dataclass(frozen=True)
class RuntimeEntry:
    # The class, or its name as `module:Class`.
    backend: "type[LocalBackend] | str"
    # What a message calls a model that it runs.
    title: str
    # The fields of `RuntimeOptions` that apply to it, and `tokenizer` if that does. The rest are refused.
    options: tuple[str, ...] = ()
    # How its models are recognised: by the end of a file's name, or among checkpoints in Hugging Face's layout.
    ending: str | None = None
    claims_checkpoint: Callable[["ModelFiles"], bool] | None = None
    # It returns text and no token ids, so a reply's tokens are counted again from the text.
    returns_text: bool = False
    # The packages whose versions decide its arithmetic.
    packages: tuple[str, ...] = ()
    # What `speed --add-to` takes from the run, unless the user gives it.
    speed_inherits: tuple[str, ...] = ("revision",)
    # The class for `--on`, if `options` has that.
    on_device: str = ""

    def backend_class(self, on_device: bool = False) -> "type[LocalBackend]":
        backend = self.on_device if on_device else self.backend
        return pkgutil.resolve_name(backend) if isinstance(backend, str) else backend


# Where a repository has files for several runtimes, the earlier row wins.
RUNTIMES = {
    "transformers": RuntimeEntry(
        "devicemark.runtimes.transformers:TransformersBackend",
        "a transformers model",
        ("dtype", "device", "plain", "no_kernels", "batch_size", "cache_gb"),
        packages=("torch", "transformers"),
        speed_inherits=("revision", "dtype"),
    ),
    "gguf": RuntimeEntry(
        "devicemark.runtimes.llama_cpp.backend:GgufBackend",
        "a GGUF",
        ("device", "on", "llama_server", "batch_size"),
        ending=".gguf",
        speed_inherits=(),
        on_device="devicemark.runtimes.llama_cpp.on_device:DeviceGgufBackend",
    ),
    "vllm": RuntimeEntry(
        "devicemark.runtimes.vllm.backend:VllmBackend",
        "a model on vLLM",
        ("dtype", "device", "vllm_python", "vllm_args", "batch_size"),
        speed_inherits=("revision", "dtype"),
    ),
    "mlx": RuntimeEntry(
        "devicemark.runtimes.mlx:MlxBackend",
        "an MLX model",
        ("dtype", "batch_size"),
        claims_checkpoint=lambda files: files.is_for_mlx,
        packages=("mlx-lm",),
    ),
    "litert": RuntimeEntry(
        "devicemark.runtimes.litert.backend:LiteRtBackend",
        "a .litertlm",
        ending=".litertlm",
        returns_text=True,
        packages=("litert-lm-api",),
    ),
    "onnx": RuntimeEntry(
        "devicemark.runtimes.onnx.backend:OnnxBackend",
        "an ONNX export",
        ending="genai_config.json",
        packages=("onnxruntime-genai",),
    ),
    "executorch": RuntimeEntry(
        "devicemark.runtimes.executorch.backend:ExecuTorchBackend",
        "a .pte",
        ("executorch_python", "batch_size", "tokenizer"),
        ending=".pte",
    ),
}
