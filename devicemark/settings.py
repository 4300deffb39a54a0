"""What a user can ask of a run, checked before any work starts."""

import shlex
from dataclasses import dataclass, fields
from pathlib import Path

from devicemark.batteries.battery import DEFAULT_BATTERY
from devicemark.chat.families import Markers
from devicemark.chat.profile import MODES
from devicemark.records import PROTOCOL_CAP
from devicemark.support.errors import DevicemarkError

CHOICES = {
    "thinking": ("off", "on", "both"),
    "thinking_mode": MODES,
    "backend": ("transformers", "gguf", "mlx"),
    "dtype": ("auto", "float32", "bfloat16", "float16"),
    "route": ("auto", "tokens", "chat"),
    "model_type": ("base", "instruct"),
}
_POSITIVE = ("limit", "max_tokens", "batch_size", "cache_gb", "concurrency", "context")
# These say where things are on one machine, and do not decide a reply.
_LOCAL = ("out", "data_dir", "llama_server", "device")


@dataclass(frozen=True)
class Settings:
    model: str
    thinking: str = "off"
    battery: str = DEFAULT_BATTERY
    battery_seed: int | None = None
    limit: int | None = None
    max_tokens: int = PROTOCOL_CAP
    revision: str | None = None
    backend: str | None = None
    dtype: str | None = None
    device: str | None = None
    trust_remote_code: bool = False
    thinking_mode: str | None = None
    markers: tuple[str, str] | None = None
    batch_size: int | None = None
    cache_gb: float | None = None
    plain: bool = False
    llama_server: str | None = None
    server: str | None = None
    concurrency: int | None = None
    route: str | None = None
    tokenizer: str | None = None
    only: str | None = None
    add_bos: bool = False
    context: int | None = None
    model_type: str | None = None
    data_dir: str | Path | None = None
    name: str | None = None
    out: str | Path = "runs"

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in (None, *allowed):
                raise DevicemarkError(f"{flag(name)} is {getattr(self, name)!r}. Use one of: {', '.join(allowed)}.")
        for name in _POSITIVE:
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise DevicemarkError(f"{flag(name)} is {value}. Give a number above 0.")
        if self.markers and not all(marker.strip() for marker in self.markers):
            raise DevicemarkError("--markers takes the opening and the closing marker. Neither can be empty.")

    @property
    def marker_override(self) -> Markers | None:
        return Markers(*self.markers) if self.markers else None

    def changed(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    def refuse(self, names: tuple[str, ...], where: str) -> None:
        """An option that would be ignored is an error, since its user expects an effect."""
        if given := [name for name in self.changed() if name in names]:
            raise DevicemarkError(f"{flag(given[0])} does not apply {where}. Leave it out.")

    def command(self, **resolved: object) -> str:
        """The command that repeats the run, with no path or address of this machine."""
        values = {name: getattr(self, name) for name in self.changed() if name not in _LOCAL}
        if self.server:
            values["server"] = "URL"
        for name in ("battery", "tokenizer"):
            if name in values and Path(values[name]).expanduser().exists():
                values[name] = Path(values[name]).name
        words = ["devicemark", "run"]
        for name, value in (values | resolved).items():
            if value is not None:
                words += [flag(name), *([] if value is True else value if isinstance(value, tuple) else [str(value)])]
        return shlex.join(words)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def deviations(limit: int | None, cap: int = PROTOCOL_CAP) -> list[str]:
    return [f"a limit of {limit} items"] * bool(limit) + [f"a cap of {cap} tokens"] * (cap != PROTOCOL_CAP)
