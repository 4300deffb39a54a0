"""Every option, declared once for the command line and the Python API, in groups. Each part takes only its own."""

import contextlib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path, PureWindowsPath
from typing import Any, Self, get_type_hints

from pydantic import TypeAdapter, ValidationError

from devicemark.batteries import LIKELIHOOD_BATTERIES
from devicemark.batteries.battery import DEFAULT_BATTERY
from devicemark.chat.families import Markers
from devicemark.chat.profile import MODES
from devicemark.records import PROTOCOL_CAP
from devicemark.support.errors import DevicemarkError

DEFAULT_OUT = "runs"


@dataclass(frozen=True)
class Option:
    metavar: str | None
    help: str
    choices: tuple[str, ...] = ()
    # For a number, which must be above 0 unless it may be zero.
    number: type[int] | type[float] | None = None
    may_be_zero: bool = False
    # It says where something is on one machine, and does not decide a reply.
    local: bool = False

    def check(self, name: str, value: Any) -> Any:
        """The value as the command line would have given it."""
        if self.choices and value not in self.choices:
            raise DevicemarkError(f"{flag(name)} is {value!r}. Use one of: {', '.join(self.choices)}.")
        if not self.number:
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        with contextlib.suppress(ValidationError):
            number = TypeAdapter(self.number).validate_python(value)
            if 0 < number < float("inf") or (self.may_be_zero and number == 0):
                return number
        kind = "whole number" if self.number is int else "number"
        raise DevicemarkError(
            f"{flag(name)} is {value}. Give a {kind}{', 0 or more' if self.may_be_zero else ' above 0'}."
        )


def option(default: Any, metavar: str | None, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(metavar, help, **more)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _cap() -> Any:
    return option(PROTOCOL_CAP, "N", "The cap, thinking included. Another cap makes a partial run.", number=int)


@dataclass(frozen=True)
class Options:
    """A group of options, checked before any work starts."""

    def __post_init__(self) -> None:
        for one in fields(self):
            value = getattr(self, one.name)
            checked = one.default if value is None else one.metadata["option"].check(one.name, value)
            object.__setattr__(self, one.name, checked)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {one.name: one.metadata["option"] for one in fields(cls)}

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{name: arguments[name] for name in cls.declared() if name in arguments})

    def given(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}

    def refuse(self, where: str, *names: str) -> None:
        """An option that would be ignored is an error, since its user expects an effect. No names means all."""
        for name in self.given():
            if name in names or not names:
                raise DevicemarkError(f"{flag(name)} does not apply {where}. Leave it out.")


@dataclass(frozen=True)
class ModelOptions(Options):
    model: str = option("", "M", "A Hub id, a folder, a .gguf file, owner/repo:Q4_K_M, or its name on a server.")
    revision: str | None = option(None, "R", "A branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")


@dataclass(frozen=True)
class BatteryOptions(Options):
    battery: str = option(
        DEFAULT_BATTERY,
        "B",
        f"replica-v1, devicemark-v0, fresh, or a file. To run base models: {', '.join(LIKELIHOOD_BATTERIES)}.",
    )
    battery_seed: int | None = option(
        None, "N", "The seed of a generated battery. Default: 0.", number=int, may_be_zero=True
    )
    limit: int | None = option(None, "N", "Take N items, the same every time. Makes a partial run.", number=int)
    data_dir: str | None = option(
        None, "DIR", "Data sets in the Hub's layout. Default: $DEVICEMARK_DATA_DIR, else the Hub.", local=True
    )


@dataclass(frozen=True)
class ChatOptions(Options):
    thinking: str = option("off", None, "`both` makes two rows and compares them.", choices=("off", "on", "both"))
    max_tokens: int = _cap()
    thinking_mode: str | None = option(None, None, "Override the mode that the template shows.", choices=MODES)
    markers: tuple[str, str] | None = option(None, "OPEN CLOSE", "Override the thinking markers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.markers and (len(self.markers) != 2 or not all(marker.strip() for marker in self.markers)):
            raise DevicemarkError("--markers takes the opening and the closing marker. Neither can be empty.")

    @property
    def marker_override(self) -> Markers | None:
        return Markers(*self.markers) if self.markers else None


@dataclass(frozen=True)
class FolderOptions(Options):
    name: str | None = option(None, "NAME", "The folder's name. Default: from the model and the settings.")
    out: str = option(DEFAULT_OUT, "DIR", "Where the run's folder is made.", local=True)


@dataclass(frozen=True)
class RuntimeOptions(Options):
    backend: str | None = option(
        None, None, "Default: whichever the model's files are for.", choices=("transformers", "gguf", "mlx")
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
    batch_size: int | None = option(None, "N", "The most sequences at once. For a GGUF, the slots.", number=int)
    cache_gb: float | None = option(None, "GB", "The engine's memory budget, beside the weights.", number=float)


@dataclass(frozen=True)
class ServerOptions(Options):
    server: str | None = option(
        None, "URL", "An OpenAI-style server. Its key comes from $DEVICEMARK_API_KEY or $OPENAI_API_KEY."
    )
    concurrency: int | None = option(None, "N", "Server: requests at once.", number=int)
    route: str | None = option(
        None, None, "Server: token ids or chat. Default: token ids where possible.", choices=("auto", "tokens", "chat")
    )
    tokenizer: str | None = option(None, "M", "Server: the Hub id or folder of the model's tokenizer.")


@dataclass(frozen=True)
class LikelihoodOptions(Options):
    only: str | None = option(None, "A,B", "Likelihood: only these benchmarks of the suite.")
    add_bos: bool = option(False, None, "Likelihood: start every context with the BOS token.")
    context: int | None = option(None, "N", "Likelihood: cut contexts to N tokens.", number=int)
    model_type: str | None = option(
        None, None, "Likelihood: the model's type in the board's tables.", choices=("base", "instruct")
    )


@dataclass(frozen=True)
class RepliesOptions(Options):
    """For `score`: what the user says of replies that were made elsewhere."""

    name: str | None = option(None, "NAME", "The row's name, and its folder's. Needed for a file of replies.")
    thinking: str = option("off", None, "Whether the replies were made with thinking.", choices=("off", "on"))
    model: str | None = option(None, "M", "Read the markers and stop tokens from this model's template.")
    prompt_opens_thought: bool = option(False, None, "The prompt ended with the opening marker.")
    max_tokens: int = _cap()
    out: str | None = option(None, "DIR", f"Where the run's folder is made. Default: {DEFAULT_OUT}.", local=True)


@dataclass(frozen=True)
class RunOptions:
    """All that `run` takes. Only the pipeline sees it whole."""

    model: ModelOptions
    chat: ChatOptions
    battery: BatteryOptions
    folder: FolderOptions
    runtime: RuntimeOptions
    server: ServerOptions
    likelihood: LikelihoodOptions

    @classmethod
    def groups(cls) -> list[type[Options]]:
        return list(get_type_hints(cls).values())

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{name: group.pick(arguments) for name, group in get_type_hints(cls).items()})

    def command(self, resolved: Mapping[str, object]) -> str:
        return command_line(["run"], list(vars(self).values()), resolved)


def public_row_name(name: str) -> str:
    """A --name that is a file's whole path names the row by its last part."""
    path = PureWindowsPath(name.removeprefix("file:"))
    return path.name if path.root or name.startswith("~/") else name


def command_line(start: list[str], groups: list[Options], resolved: Mapping[str, object]) -> str:
    """The command that repeats a run, with no path or address of this machine."""
    values = {
        name: value for group in groups for name, value in group.given().items() if not group.declared()[name].local
    }
    if "server" in values:
        values["server"] = "URL"
    for name in ("battery", "tokenizer"):
        if name in values and Path(values[name]).expanduser().exists():
            values[name] = Path(values[name]).name
    if "name" in values:
        values["name"] = public_row_name(values["name"])
    words = ["devicemark", *start]
    for name, value in {**values, **resolved}.items():
        if isinstance(value, tuple | list):
            words += [flag(name), *value]
        elif value is True:
            words.append(flag(name))
        elif value is not None:
            words += [flag(name), str(value)]
    return shlex.join(words)
