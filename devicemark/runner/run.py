"""`devicemark run`: a chat battery or a likelihood suite. Each line is imported only when it is taken."""

import gc
import sys
from dataclasses import replace

from devicemark.options import RunOptions
from devicemark.runner.choice import is_likelihood
from devicemark.store.reader import Run
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


def run_battery(options: RunOptions, reporter: Reporter) -> list[Run]:
    if not options.model.model.strip():
        raise DevicemarkError("No model was given. Give --model a Hub id, a folder or a GGUF file.")
    if is_likelihood(options.battery.battery):
        from devicemark.runner.likelihood import run_likelihood

        return [run_likelihood(options, reporter)]
    from devicemark.runner.chat import run_chat

    return run_chat(options, reporter)


def run_in_memory(model: object, tokenizer: object, options: RunOptions, reporter: Reporter) -> list[Run]:
    from devicemark.runtimes.in_memory import ModelInMemory, process_left_alone

    where = "to a model in memory"
    options.model.refuse(where)
    options.server.refuse(where)
    if options.runtime.backend != "transformers":
        options.runtime.refuse(where, "backend")
    with process_left_alone():
        held = ModelInMemory(model, tokenizer, options.folder.name)
        named = replace(options.model, model=held.name, in_memory=held)
        runtime = replace(options.runtime, backend="transformers")
        try:
            return run_battery(replace(options, model=named, runtime=runtime), reporter)
        finally:
            free_memory()


def free_memory() -> None:
    """A model's parts refer to one another, so it stays until it is collected."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        from devicemark.engine.memory import return_freed_memory

        return_freed_memory(torch.device("cpu"))
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()
