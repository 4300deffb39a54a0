"""One file a runtime, and the choice among them. Each is imported only when it is chosen."""

from devicemark.backends.base import LocalBackend
from devicemark.backends.llama_cpp.gguf_file import GgufFile, names_gguf
from devicemark.backends.model_files import ModelFiles
from devicemark.backends.speakers.in_tokens import TokenSpeaker
from devicemark.backends.speakers.seam import Speaker
from devicemark.chat.template import Vocabulary
from devicemark.settings import Settings
from devicemark.support.reporter import Reporter

SERVER_OPTIONS = ("server", "concurrency", "route", "tokenizer")
_ENGINE_OPTIONS = ("device", "cache_gb", "plain")


def open_speaker(settings: Settings, reporter: Reporter) -> Speaker:
    if settings.server is None:
        return TokenSpeaker(open_local(settings, reporter), settings)
    from devicemark.backends.http.server import open_server

    settings.refuse((*_ENGINE_OPTIONS, "backend", "dtype", "batch_size", "llama_server"), "to a server")
    return open_server(settings, reporter)


def open_local(settings: Settings, reporter: Reporter, drafts: bool = True) -> LocalBackend:
    """Reads the model's small files. Its weights wait for `load`."""
    settings.refuse(SERVER_OPTIONS, "without --server")
    if settings.backend == "gguf" or (settings.backend is None and names_gguf(settings.model)):
        from devicemark.backends.llama_cpp.backend import GgufBackend

        settings.refuse(("cache_gb", "plain", "dtype"), "to a GGUF")
        return GgufBackend(settings, reporter)
    settings.refuse(("llama_server",), "to a model that is not a GGUF")
    files = ModelFiles(settings.model, settings.revision, settings.trust_remote_code)
    if settings.backend == "mlx" or (settings.backend is None and files.mlx_bits):
        from devicemark.backends.mlx import MlxBackend

        settings.refuse(_ENGINE_OPTIONS, "to MLX")
        return MlxBackend(files, settings, reporter)
    from devicemark.backends.transformers import TransformersBackend

    return TransformersBackend(files, settings, reporter, drafts)


def read_vocabulary(settings: Settings) -> Vocabulary:
    if names_gguf(settings.model):
        return GgufFile(settings.model, settings.revision).vocabulary
    return ModelFiles(settings.model, settings.revision, settings.trust_remote_code).vocabulary
