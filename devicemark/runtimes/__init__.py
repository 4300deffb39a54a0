"""Opening the runtime that a model needs: a row of `table.RUNTIMES`, or a server."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from devicemark.chat.template import Vocabulary
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.core.spec import RunSpec
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.base import Runtime
from devicemark.runtimes.local import BackendArguments, LocalBackend
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.table import RUNTIMES, RuntimeEntry
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


def open_runtime(spec: RunSpec, reporter: Reporter, in_memory: ModelFiles | None = None) -> Runtime:
    if spec.server.server is None:
        spec.server.refuse("without --server", "concurrency", "route")
        more = {"cap": spec.chat.max_tokens, "tokenizer": spec.server.tokenizer, "in_memory": in_memory}
        return TemplateRuntime(open_local(spec.model, spec.runtime, reporter, **more), spec.chat)
    from devicemark.runtimes.http.server import open_server

    spec.runtime.refuse("to a server")
    return open_server(spec.model, spec.server, spec.chat, reporter)


def open_local(model: ModelOptions, runtime: RuntimeOptions, reporter: Reporter, **more: Any) -> LocalBackend:
    """Reads the model's small files. Its weights wait for `load`. `more` are other fields of `BackendArguments`."""
    arguments = BackendArguments(model, runtime, reporter, **more)
    name = runtime.backend or runtime_for(model.model, model.revision) or _runtime_of(arguments.checkpoint)
    entry = _checked_entry(name, arguments)
    with ThreadPoolExecutor(max_workers=1) as background:
        if name == "transformers":
            # Hashing a local model and importing torch each take seconds.
            background.submit(getattr, arguments.checkpoint, "sha256")
        backend_class = entry.backend_class(on_device=runtime.on is not None)
    return backend_class(arguments)


def read_vocabulary(model: ModelOptions, tokenizer: str | None = None) -> Vocabulary:
    arguments = BackendArguments(model, RuntimeOptions(), Reporter(), tokenizer=tokenizer)
    name = runtime_for(model.model, model.revision)
    entry = _checked_entry(name or "transformers", arguments)
    return (entry.backend_class() if name else LocalBackend).read_vocabulary(arguments)


def _runtime_of(checkpoint: ModelFiles) -> str:
    claimed = (name for name, row in RUNTIMES.items() if row.claims_checkpoint and row.claims_checkpoint(checkpoint))
    return next(claimed, "transformers")


def _checked_entry(name: str, arguments: BackendArguments) -> RuntimeEntry:
    """Refuses an unknown runtime, and each option that the runtime would ignore."""
    if name not in RUNTIMES:
        raise DevicemarkError(f"--backend is {name!r}. Use one of: {', '.join(RUNTIMES)}.")
    entry, runtime = RUNTIMES[name], arguments.runtime
    if arguments.tokenizer and "tokenizer" not in entry.options:
        raise DevicemarkError(f"--tokenizer does not apply to {entry.title} without --server. Leave it out.")
    if runtime.on is not None and not entry.on_device:
        raise DevicemarkError(f"--on runs a GGUF, and this is {entry.title}. Give --model a GGUF, or leave out --on.")
    for option in runtime.given():
        if option not in ("backend", "batch_size", *entry.options):
            runtime.refuse(f"to {entry.title}", option)
    if "batch_size" not in entry.options and runtime.batch_size != 1:
        runtime.refuse(f"to {entry.title}, which runs one sequence at a time", "batch_size")
    return entry
