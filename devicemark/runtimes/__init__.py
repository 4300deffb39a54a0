"""One file or folder a runtime, and the choice among them. Each is imported only when it is chosen."""

from concurrent.futures import ThreadPoolExecutor

from devicemark.chat.template import Vocabulary
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.spec import RunSpec
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.base import LocalBackend, Runtime
from devicemark.runtimes.llama_cpp.gguf_file import GgufFile
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.model_sources import open_files
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


def open_runtime(spec: RunSpec, reporter: Reporter, in_memory: ModelFiles | None = None) -> Runtime:
    if spec.server.server is None:
        spec.server.refuse("without --server", "concurrency", "route")
        tokenizer = spec.server.tokenizer
        backend = open_local(spec.model, spec.runtime, reporter, spec.chat.max_tokens, True, tokenizer, in_memory)
        return TemplateRuntime(backend, spec.chat)
    from devicemark.runtimes.http.server import open_server

    spec.runtime.refuse("to a server")
    return open_server(spec.model, spec.server, spec.chat, reporter)


def open_local(
    model: ModelOptions,
    runtime: RuntimeOptions,
    reporter: Reporter,
    cap: int = PROTOCOL_CAP,
    drafts: bool = True,
    tokenizer: str | None = None,
    in_memory: ModelFiles | None = None,
) -> LocalBackend:
    """Reads the model's small files. Its weights wait for `load`."""
    chosen = _choose(model, runtime.backend, tokenizer)
    if chosen != "executorch":
        runtime.refuse("to a model that is not a .pte", "executorch_python")
    if chosen == "gguf":
        from devicemark.runtimes.llama_cpp.backend import GgufBackend

        runtime.refuse("to a GGUF", "cache_gb", "plain", "no_kernels", "dtype")
        return GgufBackend(model, runtime, cap, reporter, drafts)
    runtime.refuse("to a model that is not a GGUF", "llama_server")
    if chosen == "onnx":
        from devicemark.runtimes.onnx.backend import OnnxBackend

        return OnnxBackend(model, runtime, reporter)
    if chosen == "executorch":
        from devicemark.runtimes.executorch.backend import ExecuTorchBackend

        return ExecuTorchBackend(model, tokenizer, runtime, reporter)
    if chosen == "litert":
        from devicemark.runtimes.litert.backend import LiteRtBackend

        return LiteRtBackend(model, runtime, cap, reporter)
    files = in_memory or open_files(model, runtime.backend)
    if runtime.backend == "mlx" or (runtime.backend is None and files.is_for_mlx):
        from devicemark.runtimes.mlx import MlxBackend

        runtime.refuse("to MLX", "device", "cache_gb", "plain", "no_kernels")
        return MlxBackend(files, runtime, reporter)
    with ThreadPoolExecutor(max_workers=1) as beside:
        # Hashing a local model and importing torch each take seconds.
        beside.submit(lambda: files.sha256)
        from devicemark.runtimes.transformers import TransformersBackend

    return TransformersBackend(files, runtime, reporter, drafts)


def read_vocabulary(model: ModelOptions, tokenizer: str | None = None) -> Vocabulary:
    chosen = _choose(model, None, tokenizer)
    if chosen == "gguf":
        return GgufFile(model.model, model.revision).vocabulary
    if chosen == "onnx":
        from devicemark.runtimes.onnx.folder import OnnxFolder

        return OnnxFolder(model).vocabulary
    if chosen == "executorch":
        from devicemark.runtimes.executorch.backend import tokenizer_files

        return tokenizer_files(model, tokenizer).vocabulary
    if chosen == "litert":
        from devicemark.runtimes.litert.file import LiteRtFile

        return LiteRtFile(model).vocabulary
    return open_files(model).vocabulary


def _choose(model: ModelOptions, backend: str | None, tokenizer: str | None) -> str | None:
    chosen = backend or runtime_for(model.model, model.revision)
    if tokenizer and chosen != "executorch":
        raise DevicemarkError("--tokenizer does not apply without --server, except to a .pte. Leave it out.")
    return chosen
