"""Every option, declared once for the command line and the Python API, in groups. Each part takes only its own."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from devicemark.core.option import Options, flag, option
from devicemark.core.protocol import DEFAULT_BATTERY, LIKELIHOOD_BATTERIES, PROTOCOL_CAP, THINKING_MODES
from devicemark.core.sampling import SETTINGS, Sampling
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

DEFAULT_OUT = "runs"
MOST_SAMPLES, MOST_DEPTH = 1024, 2**18
# A file's path, or functions with their names.
CheckSource = str | tuple[tuple[str, Callable[..., Any]], ...]
_TIME_PART = r"(\d{1,9}(?:\.\d+)?)(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class ModelOptions(Options):
    section = "Model"

    model: str = option(
        "",
        "M",
        "The Hub id or folder of a model or a PEFT adapter, a .gguf, .litertlm or .pte file, owner/repo:Q4_K_M, "
        "or its name on a server.",
    )
    revision: str | None = option(None, "R", "A branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")


@dataclass(frozen=True)
class FolderOptions(Options):
    section = "Output"

    name: str | None = option(None, "NAME", "The folder's name. Default: from the model and the settings.")
    out: str = option(DEFAULT_OUT, "DIR", "Where the run's folder is made.", local=True)
    step: int | None = option(
        None, "N", "The checkpoint's training step, for the board's chart.", number=int, may_be_zero=True
    )
    no_reuse: bool = option(False, None, "Generate every reply, even if another run in --out has it.")


@dataclass(frozen=True)
class StopOptions(Options):
    """These hold for a whole command, so a folder's own command does not record them."""

    section = "Stopping early"

    until_decided: bool = option(
        False, None, "Advance the rows together, and stop each that is clearly worse than the leader.", local=True
    )
    margin: float | None = option(
        None, "POINTS", "With --until-decided: also stop once the rest are this close.", number=float, local=True
    )
    time_limit: str | None = option(
        None, "T", "Stop after this long, such as 8h or 1h30m, and score the items that are done.", local=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.margin is not None and not self.until_decided:
            raise DevicemarkError("--margin is the gap that --until-decided treats as a tie. Give both, or neither.")
        if self.margin is not None and self.margin >= 100:
            raise DevicemarkError(f"--margin is {self.margin:g}. Give a number of points under 100, such as 5.")
        if self.seconds == 0:
            raise DevicemarkError(
                f"--time-limit is {self.time_limit!r}. Give a time above 0 with its unit, such as 8h, 1h30m or 90s."
            )

    @property
    def seconds(self) -> float | None:
        return None if self.time_limit is None else duration(str(self.time_limit))


def duration(typed: str) -> float:
    """The seconds in a time with its units, such as 1h30m. Any other text gives 0."""
    text = "".join(typed.lower().split())
    parts = re.findall(_TIME_PART, text) if re.fullmatch(f"(?:{_TIME_PART})+", text) else []
    return sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in parts)


@dataclass(frozen=True)
class ChatOptions(Options):
    section = "Generation"

    thinking: str = option(
        "off", None, "Whether the model thinks. `both` makes two runs and compares them.", choices=("off", "on", "both")
    )
    max_tokens: int = option(PROTOCOL_CAP, "N", "The cap on a reply's tokens, thinking included.", number=int)
    thinking_mode: str | None = option(
        None, None, "Override the thinking mode that the template shows.", choices=THINKING_MODES
    )
    markers: tuple[str, str] | None = option(None, "OPEN CLOSE", "Override the thinking markers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.markers and (len(self.markers) != 2 or not all(marker.strip() for marker in self.markers)):
            raise DevicemarkError("--markers takes the opening and the closing marker. Neither can be empty.")


@dataclass(frozen=True)
class BudgetOptions(Options):
    section = "Generation"

    thinking_budget: str | None = option(
        None, "N,N,none", "Close the thought after N tokens. Several make a sweep, and `none` is no budget."
    )
    budget_message: str | None = option(None, "TEXT", "A sentence to put before the closing marker at a budget.")

    def __post_init__(self) -> None:
        super().__post_init__()
        given: object = self.thinking_budget
        if given is not None:
            text = ",".join(map(str, given)) if isinstance(given, list | tuple | range) else str(given)
            object.__setattr__(self, "thinking_budget", text)
        if self.budget_message is not None and self.budgets == [None]:
            raise DevicemarkError("--budget-message needs a budget. Add --thinking-budget N, or leave it out.")

    @property
    def budgets(self) -> list[int | None]:
        """From the smallest. None, which is no budget, comes last."""
        return _numbers("thinking_budget", str(self.thinking_budget), "0,256,1024,none")


def _numbers(name: str, text: str, example: str) -> list[int | None]:
    """In rising order, and then None if the list has `none`."""
    words = re.findall(r"[^\s,;]+", text.lower())
    # A number that starts with 0 is the tail of one such as 1,024.
    if not words or not all(re.fullmatch("none|0|[1-9][0-9]{0,8}", word) for word in words):
        raise DevicemarkError(
            f"{flag(name)} is {text!r}. Give whole numbers or `none`, with commas only between them, such as {example}."
        )
    numbers: list[int | None] = [*sorted({int(word) for word in words if word != "none"})]
    return [*numbers, None] if "none" in words else numbers


@dataclass(frozen=True)
class SamplingOptions(Options):
    section = "Sampling, which makes a partial run"

    temperature: float | None = option(
        None, "T", "Sample at this temperature. Default: greedy decoding.", number=float, may_be_zero=True
    )
    top_k: int | None = option(None, "K", "Draw from the K likeliest tokens.", number=int, may_be_zero=True)
    top_p: float | None = option(None, "P", "Draw from the likeliest tokens that add up to P.", number=float)
    min_p: float | None = option(
        None, "P", "Draw from the tokens at least P times as likely as the best.", number=float, may_be_zero=True
    )
    recommended_sampling: bool = option(False, None, "Take any of those four that you omit from the model's files.")
    samples: int = option(1, "N", "The replies to each item. Its score is their mean.", number=int)
    seed: int | None = option(None, "N", "The seed of the samples. Default: 0.", number=int, may_be_zero=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("top_p", "min_p"):
            if (getattr(self, name) or 0) > 1:
                raise DevicemarkError(f"{flag(name)} is {getattr(self, name):g}. Give a share up to 1, such as 0.9.")
        if self.samples > MOST_SAMPLES:
            raise DevicemarkError(f"--samples is {self.samples}. Give {MOST_SAMPLES} or fewer.")
        is_greedy = self.temperature == 0 or not (self.temperature or self.recommended_sampling)
        if is_greedy and (unused := [name for name in self.given() if name != "temperature"]):
            raise DevicemarkError(
                f"{flag(unused[0])} has no effect on greedy decoding. Give a --temperature above 0, or leave it out."
            )

    def with_recommended(self, values: Json, model: str) -> "SamplingOptions":
        """`values` are the fields of the model's generation config."""
        if not self.recommended_sampling:
            return self
        stated = {name: values[name] for name in SETTINGS if values.get(name)}
        if values.get("do_sample") is False or not stated:
            raise DevicemarkError(
                f"No sampling values were found in the files of {model}. Leave out --recommended-sampling, and give "
                "those of its model card with --temperature and --top-p."
            )
        # A GGUF stores them as float32, and -1 turns top-k off.
        stated = {name: max(0, float(f"{value:.6g}")) for name, value in stated.items()}
        return SamplingOptions.pick({"temperature": 1} | stated | self.given() | {"recommended_sampling": False})

    @property
    def settings(self) -> Sampling | None:
        if not self.temperature:
            return None
        top_k, top_p, min_p = self.top_k or None, None if self.top_p == 1 else self.top_p, self.min_p or None
        return Sampling(temperature=self.temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=self.seed or 0)

    @property
    def suffixes(self) -> list[str]:
        """What it adds to the folder's name."""
        if not (sampling := self.settings):
            return []
        values = sampling.settings | {"samples": self.samples > 1 and self.samples, "seed": sampling.seed}
        return ["-".join(f"{name.replace('erature', '')}{value}" for name, value in values.items() if value)]


@dataclass(frozen=True)
class SystemOptions(Options):
    section = "Generation"

    system: str | None = option(
        None, "TEXT", "A system prompt. On a published battery it makes a partial run.", local=True
    )
    system_file: str | None = option(None, "FILE", "Read the system prompt from this UTF-8 file.", local=True)


@dataclass(frozen=True)
class BatteryOptions(Options):
    section = "Battery"

    battery: str = option(
        DEFAULT_BATTERY,
        "B",
        f"replica-v1, devicemark-v0, fresh, bfcl, or your own JSON, CSV, TSV or .xlsx file. "
        f"To run base models: {', '.join(LIKELIHOOD_BATTERIES)}.",
    )
    battery_seed: int | None = option(
        None, "N", "The seed of a generated battery. Default: 0.", number=int, may_be_zero=True
    )
    limit: int | None = option(None, "N", "Take the first N items of a fixed order. Makes a partial run.", number=int)
    data_dir: str | None = option(
        None, "DIR", "Data sets in the Hub's layout. Default: $DEVICEMARK_DATA_DIR, else the Hub.", local=True
    )
    columns: str | None = option(
        None, "A=B,C=D", "Your file's names for our columns, as in prompt=question,gold=answer. Also check=NAME."
    )
    checks: CheckSource | None = option(None, "FILE.py", "Python functions that the `check` column can name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        columns: object = self.columns
        if isinstance(columns, Mapping):
            object.__setattr__(self, "columns", ",".join(f"{ours}={theirs}" for ours, theirs in columns.items()))
        if self.checks is not None and not isinstance(self.checks, str):
            object.__setattr__(self, "checks", _named_functions(self.checks) or None)


def _named_functions(given: Any) -> CheckSource:
    entries = given.items() if isinstance(given, Mapping) else given if isinstance(given, Iterable) else [given]
    pairs = [one if isinstance(one, tuple) else (getattr(one, "__name__", ""), one) for one in entries]
    if not all(callable(one) and name not in ("", "<lambda>") for name, one in pairs) or len(dict(pairs)) < len(pairs):
        raise DevicemarkError("Give `checks` a file's path, functions of distinct names, or a dict of them by name.")
    return tuple(pairs)


@dataclass(frozen=True)
class LikelihoodOptions(Options):
    section = "Likelihood suites, for base models"

    only: str | None = option(None, "A,B", "Only these benchmarks of the suite.")
    add_bos: bool = option(False, None, "Start every context with the BOS token.")
    context: int | None = option(None, "N", "Cut contexts to N tokens.", number=int)
    model_type: str | None = option(None, None, "The model's type in the board's tables.", choices=("base", "instruct"))


@dataclass(frozen=True)
class RuntimeOptions(Options):
    section = "Runtime"

    # Its choices are the rows of `runtimes.table.RUNTIMES`, and are checked when the runtime is opened.
    backend: str | None = option(None, None, "What runs the model. Default: whichever its files are for.")
    dtype: str | None = option(
        None,
        None,
        "The weights' type. Default: what is fast on the device, and float32 for a likelihood suite.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    device: str | None = option(None, "D", "cpu, cuda, cuda:1 or mps. Default: the fastest.", local=True)
    on: str | None = option(
        None, "DEVICE", "Run a GGUF on a phone or a board: adb, adb:SERIAL or ssh://HOST.", local=True
    )
    plain: bool = option(False, None, "Use transformers' generate() instead of the engine.")
    no_kernels: bool = option(False, None, "Use torch's operators instead of the compiled CPU kernels.")
    llama_server: str | None = option(
        None,
        "PATH",
        "The llama-server program. Default: $DEVICEMARK_LLAMA_SERVER, else the one on PATH. With --on, the folder of "
        "a build for the device, which is needed only once.",
        local=True,
    )
    executorch_python: str | None = option(
        None, "PATH", "The Python that has ExecuTorch. Default: $DEVICEMARK_EXECUTORCH_PYTHON, else ours.", local=True
    )
    vllm_python: str | None = option(
        None, "PATH", "The Python that has vLLM. Default: $DEVICEMARK_VLLM_PYTHON, else ours.", local=True
    )
    vllm_args: str | None = option(
        None, "FLAGS", "Flags that size and place vLLM, such as --data-parallel-size 2.", local=True
    )
    batch_size: int | None = option(
        None, "N", "The most sequences at once. For a GGUF, the slots, and on vLLM, in each replica.", number=int
    )
    cache_gb: float | None = option(None, "GB", "The engine's memory budget, beside the weights.", number=float)


@dataclass(frozen=True)
class ServerOptions(Options):
    section = "Server"

    server: str | None = option(None, "URL", "An OpenAI-style server. Its key comes from $DEVICEMARK_API_KEY.")
    concurrency: int | None = option(None, "N", "The most requests at once.", number=int)
    route: str | None = option(
        None,
        None,
        "Send token ids or chat messages. Default: token ids where possible.",
        choices=("auto", "tokens", "chat"),
    )
    tokenizer: str | None = option(None, "M", "The Hub id or folder of the tokenizer, for a server or a .pte.")


@dataclass(frozen=True)
class SpeedOptions(Options):
    section = "Method"

    trials: int = option(5, "N", "The median is reported.", number=int)
    depths: str | None = option(
        None, "N,N", "Also time prompts of these lengths, or `none`. Default: those of 512,2048,4096 that fit."
    )
    minutes: float | None = option(None, "N", "Then repeat the trial this long, for sustained speed.", number=float)
    wait: int = option(
        300, "SECONDS", "With --on: the most to wait, in all, for a cool and idle device.", number=int, may_be_zero=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.lengths or [0]) > MOST_DEPTH:
            raise DevicemarkError(f"--depths is {self.depths!r}. Give lengths up to {MOST_DEPTH}.")

    @property
    def lengths(self) -> list[int] | None:
        return None if self.depths is None else list(filter(None, _numbers("depths", self.depths, "512,2048")))


@dataclass(frozen=True)
class ScoreOptions(SystemOptions):
    """For `score`: what the user states about replies that were made elsewhere."""

    section = "Replies"

    name: str | None = option(None, "NAME", "The run's name, and its folder's. Needed for a file of replies.")
    thinking: str | None = option(
        None,
        None,
        "Whether the replies were made with thinking. Default: on if most hold a thought.",
        choices=("off", "on"),
    )
    model: str | None = option(None, "M", "Read the markers and stop tokens from this model's template.")
    prompt_opens_thought: bool = option(False, None, "The prompt ended with the opening marker.")
    max_tokens: int = option(PROTOCOL_CAP, "N", "The cap on a reply's tokens, thinking included.", number=int)
    missing_as_wrong: bool = option(False, None, "Score the items that have no reply as wrong. Makes a partial run.")
    out: str | None = option(None, "DIR", f"Where the run's folder is made. Default: {DEFAULT_OUT}.", local=True)


@dataclass(frozen=True)
class TeacherForcingOptions(Options):
    section = "Model that checks the replies"

    model: str | None = option(None, "M", "The model that checks the replies: a Hub id, a folder or a GGUF.")
    revision: str | None = option(None, "R", "A branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")
    sample: int | None = option(None, "N", "Check only N replies, drawn anew each time.", number=int)
    dtype: str | None = option(
        None,
        None,
        "The weights' type. Default: float32, as 16 bits need a wider tolerance.",
        choices=("float32", "bfloat16", "float16"),
    )
    device: str | None = option(None, "D", "cpu, cuda, cuda:1 or mps. Default: the fastest.")
    llama_server: str | None = option(
        None, "PATH", "For a GGUF. Default: $DEVICEMARK_LLAMA_SERVER, else the one on PATH."
    )
