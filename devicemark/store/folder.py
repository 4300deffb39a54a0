"""Reading a finished run folder, ours or another tool's. Nothing in it is ever executed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from devicemark.batteries import named_battery
from devicemark.core.item import Item, ReplyId
from devicemark.core.messages import conversation
from devicemark.core.metrics import Metrics
from devicemark.core.notices import Deviation
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.request import Decoding, Request
from devicemark.core.result import Result, SuiteVerdict, by_item
from devicemark.store import recompute, replica
from devicemark.store.deviations import Conditions, find_deviations, own_cap
from devicemark.store.items import prompt_hash, read_result
from devicemark.store.journal import JOURNAL
from devicemark.store.setup_file import SETUP, parse_config, read_setup, validating
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import MAX_FILE_BYTES, read_object, read_rows
from devicemark.tasks import item_from_json
from devicemark.version import SCORING_VERSION

SPEED, LOCK = "speed.json", ".lock"
PUBLISHED_FILES = ("README.md", "items.jsonl", "log.txt", "recompute.py", "scores.json", SETUP, SPEED)


@dataclass(repr=False)
class RunFolder:
    """A finished run. `setup`, `scores` and `items` are its files, as docs/folder-format.md describes them.

    The package itself uses their typed forms in today's format: `config`, `metrics` and `results`.
    """

    path: Path
    setup: Json
    scores: Json
    items: list[Json]

    def __post_init__(self) -> None:
        self.is_foreign = replica.is_replica(self.setup)
        with validating(self.path / "scores.json"):
            scores = replica.adapt_scores(self.scores) if self.is_foreign else self.scores
            self.metrics = with_valid_intervals(Metrics.model_validate(scores))
        with validating(self.path / SETUP):
            self.config = (
                replica.adapt_setup(self.name, self.setup, self.scores) if self.is_foreign else parse_config(self.setup)
            )
        self.results = []
        for number, line in enumerate(self.items, 1):
            with validating(f"{self.path / 'items.jsonl'}, item {number}"):
                self.results.append(read_result(replica.adapt_line(line) if self.is_foreign else line))
        _IN_USE[id(self)] = self

    def __repr__(self) -> str:
        return f"RunFolder({str(self.path)!r})"

    @property
    def name(self) -> str:
        return self.path.absolute().name if self.path.name not in ("", "..") else self.path.resolve().name

    @cached_property
    def item_results(self) -> list[Result]:
        """One for each item, where `results` has one for each sample."""
        return by_item(self.results)

    @property
    def is_likelihood(self) -> bool:
        return isinstance(self.results[0].verdict, SuiteVerdict)

    @cached_property
    def has_text(self) -> bool:
        return any(line.keys() & {"prompt", "ctx", "answer"} for line in self.items)

    @property
    def has_own_battery(self) -> bool:
        return named_battery(self.metrics.version)[0] is None

    @property
    def holds_private_text(self) -> bool:
        """Its user's questions, system prompt or budget message, or a hash that a guess could be checked against."""
        config = self.config
        has_own_words = config.system or config.system_sha256 or (config.chat and config.chat.budget_message)
        return bool(self.has_own_battery or has_own_words) and (self.has_text or not config.hash_key)

    @property
    def other_scoring(self) -> str | None:
        """The scoring version of its verdicts, unless that is today's. A likelihood suite's picks have none."""
        version = self.config.scoring_version
        return version if self.config.chat and version != SCORING_VERSION else None

    @cached_property
    def deviations(self) -> list[Deviation]:
        """Those that setup.json lists, and those that the results show."""
        found = find_deviations(self.config, self.metrics.version, self.results)
        return list(dict.fromkeys([*self.config.deviations, *found]))

    @cached_property
    def conditions(self) -> Conditions:
        prompts = {result.id: prompt_hash(result) for result in self.item_results}
        version = self.metrics.version
        return Conditions(version, prompts, tuple(self.deviations), own_cap(version, self.config.max_tokens))

    def line(self, result: Result) -> Json:
        """The result's line of items.jsonl, with the fields that only its kind of test has."""
        return self._lines[result.id]

    def item(self, result: Result) -> Item:
        """Needs a folder that devicemark wrote, with its text."""
        return item_from_json(self.line(result))

    def request(self, result: Result) -> Request:
        """What the model was asked, as the folder states it. Needs its text."""
        config = self.config
        messages = conversation(result.prompt or "", result.system or config.system, result.messages)
        decoding = Decoding(config.max_tokens or PROTOCOL_CAP, config.thinks, config.sampling)
        return Request(result.id, messages, decoding, tools=result.tools)

    @cached_property
    def _lines(self) -> dict[ReplyId, Json]:
        return {result.id: line for result, line in zip(self.results, self.items, strict=True)}


_IN_USE: WeakValueDictionary[int, RunFolder] = WeakValueDictionary()


def folder_moved(source: Path, target: Path) -> None:
    """Updates the runs that a program holds, so that their `path` never leads to another model's folder."""
    for run in list(_IN_USE.values()):
        if run.path.absolute() == source.absolute():
            run.path = target


def read_folder(path: Path) -> RunFolder:
    """Refuses a folder whose figures do not follow from its verdicts."""
    run = read_unchecked(path)
    with validating(path):
        problems = recompute.check(run.items, run.scores, run.setup)[1]
    if problems:
        raise DevicemarkError(
            f"{path} does not recompute: {some(problems, 2)}. Restore it from its source, or give its command again."
        )
    return run


def read_unchecked(path: Path) -> RunFolder:
    """For code that reports or replaces the figures itself."""
    if not (path / "scores.json").is_file():
        if (path / JOURNAL).exists() or (path / LOCK).exists():
            raise DevicemarkError(f"{path} is an unfinished run. Give its `devicemark run` command again to finish it.")
        raise DevicemarkError(f"{path} is not a run folder: it has no scores.json. Check the path.")
    # A line holds a prompt and a reply, each of which may be near the limit of a user's row.
    lines = [line for _, line in read_rows(path / "items.jsonl", longest=MAX_FILE_BYTES)]
    if not lines:
        raise DevicemarkError(f"{path / 'items.jsonl'} holds no items. Restore it from its source.")
    for line in lines:
        if "key" in line:
            line["key"] = str(line["key"])
    return RunFolder(path, read_setup(path), read_object(path / "scores.json"), lines)


def with_valid_intervals(metrics: Metrics) -> Metrics:
    """scores.json keeps the protocol's bootstrap interval. Where that is too narrow, a wider one is shown."""
    shown = metrics.model_copy(deep=True)
    if shown.composite and (wider := recompute.wider_interval(metrics.as_json())):
        shown.composite.ci = wider
        if shown.index:
            shown.index.ci = [100 * end for end in wider]
    if (gain := shown.cloze_minus_letter) and gain.ci[0] == gain.ci[1]:
        # Every item changed alike, so a share of up to Wilson's bound may have changed otherwise.
        unseen = recompute.wilson(0, metrics.tests["mmlu_cloze"].n)[1]
        gain.ci = [gain.value - unseen * (1 + gain.value), gain.value + unseen * (1 - gain.value)]
    return shown
