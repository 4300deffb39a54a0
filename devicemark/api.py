"""The Python API: run, score and load."""

from pathlib import Path
from typing import Literal

from devicemark.batteries import LIKELIHOOD_BATTERIES
from devicemark.batteries.battery import DEFAULT_BATTERY
from devicemark.folder.reader import RunFolder
from devicemark.folder.remote import open_folder
from devicemark.records import PROTOCOL_CAP
from devicemark.settings import Settings
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows
from devicemark.support.reporter import Reporter


def run(
    model: str | Path,
    *,
    thinking: Literal["off", "on"] = "off",
    battery: str | Path = DEFAULT_BATTERY,
    battery_seed: int | None = None,
    limit: int | None = None,
    max_tokens: int = PROTOCOL_CAP,
    revision: str | None = None,
    backend: Literal["transformers", "gguf", "mlx"] | None = None,
    server: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    trust_remote_code: bool = False,
    data_dir: str | Path | None = None,
    name: str | None = None,
    out: str | Path = "runs",
) -> RunFolder:
    """Run a battery, or carry on an unfinished run. The arguments are those of `devicemark run`."""
    arguments: Json = locals() | {"model": str(model), "battery": str(battery)}
    _check_thinking(thinking)
    return run_settings(Settings(**arguments), Reporter())[0]


def score(
    replies: str | Path,
    *,
    name: str | None = None,
    battery: str | Path = DEFAULT_BATTERY,
    battery_seed: int | None = None,
    limit: int | None = None,
    max_tokens: int = PROTOCOL_CAP,
    thinking: Literal["off", "on"] = "off",
    model: str | Path | None = None,
    prompt_opens_thought: bool = False,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> RunFolder:
    """Score a file of replies, or a run folder again. The arguments are those of `devicemark score`."""
    arguments: Json = locals() | {"model": str(model or ""), "battery": str(battery), "out": out or "runs"}
    del arguments["replies"], arguments["prompt_opens_thought"]
    _check_thinking(thinking)
    from devicemark.pipeline import score as scoring

    in_place = name is None and out is None
    return scoring.score(Path(replies).expanduser(), Settings(**arguments), prompt_opens_thought, in_place)


def load(folder: str | Path) -> RunFolder:
    """Read a finished run from a folder or a Hub address."""
    return open_folder(str(folder))


def run_settings(settings: Settings, reporter: Reporter) -> list[RunFolder]:
    if not settings.model.strip():
        raise DevicemarkError("No model was given. Give --model a Hub id, a folder or a GGUF file.")
    if _is_likelihood(settings.battery):
        from devicemark.pipeline.likelihood import run_likelihood

        return [run_likelihood(settings, reporter)]
    from devicemark.pipeline.chat import run_chat

    return run_chat(settings, reporter)


def _is_likelihood(battery: str) -> bool:
    path = Path(battery).expanduser()
    if battery in LIKELIHOOD_BATTERIES or not path.is_file():
        return battery in LIKELIHOOD_BATTERIES
    names = {name.strip().lower() for name in next(read_rows(path), ("", {}))[1]}
    return bool(names & {"ctx", "endings"}) and "prompt" not in names


def _check_thinking(thinking: str) -> None:
    if thinking not in ("off", "on"):
        raise DevicemarkError(f'`thinking` is {thinking!r}. Use "off" or "on".')
