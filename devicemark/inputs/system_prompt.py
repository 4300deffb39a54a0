"""A run's system prompt, from its option or its file."""

from pathlib import Path

from devicemark.core.options import SystemOptions
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_text


def read_system_prompt(options: SystemOptions) -> str | None:
    if options.system is not None and options.system_file is not None:
        raise DevicemarkError("--system and --system-file were both given. Leave one out.")
    given = options.system if options.system_file is None else read_text(Path(options.system_file).expanduser())
    if given is not None and not given.strip():
        raise DevicemarkError("The system prompt is empty. Write one, or leave the option out.")
    return given and given.replace("\r\n", "\n").strip()
