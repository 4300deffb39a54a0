"""`devicemark run`: a chat battery or a likelihood suite. Each line is imported only when it is taken."""

from devicemark.folder.reader import Run
from devicemark.options import RunOptions
from devicemark.pipeline.choice import is_likelihood
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


def run_battery(options: RunOptions, reporter: Reporter) -> list[Run]:
    if not options.model.model.strip():
        raise DevicemarkError("No model was given. Give --model a Hub id, a folder or a GGUF file.")
    if is_likelihood(options.battery.battery):
        from devicemark.pipeline.likelihood import run_likelihood

        return [run_likelihood(options, reporter)]
    from devicemark.pipeline.chat import run_chat

    return run_chat(options, reporter)
