"""IFEval: whether each instruction was followed, by the official checkers, strictly and loosely."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field

from devicemark.checks.ifeval_arguments import NEEDS_PUNKT, instruction_problem, misread_words
from devicemark.checks.punkt import fetch_punkt, no_punkt
from devicemark.checks.worker import Call, CheckRaised, OverLimit, Worker
from devicemark.checks.workers import Workers
from devicemark.core.item import Context, Item
from devicemark.core.messages import Messages, conversation
from devicemark.core.record import Record
from devicemark.core.result import Verdict
from devicemark.inputs.fields import Fields
from devicemark.support.data import Json, whole_number
from devicemark.support.files import user_cache

SECONDS = 2.0
_SELF_TEST: Call = ("followed", ["", "language:response_language", {"language": "en"}, "It is raining.", False, True])
_SENTENCES_SELF_TEST: Call = (
    "followed",
    ["", "length_constraints:number_sentences", {"relation": "at least", "num_sentences": 2}, "Go. Do.", False, True],
)


class Pass(Record):
    prompt: bool
    instructions: list[bool] = Field(min_length=1)


class Passes(Record):
    strict: Pass
    loose: Pass


class Rule(Record):
    id: str
    strict: bool
    loose: bool


class IfevalVerdict(Verdict):
    ifeval: Passes
    rules: list[Rule] = Field(min_length=1)


@dataclass(frozen=True)
class IfevalItem(Item):
    title = "IFEval"
    verdict_type = IfevalVerdict

    instruction_ids: tuple[str, ...] = ()
    kwargs: tuple[Json, ...] = ()

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        ids = [name.strip() for name in fields.list_of("instruction_id_list", str, "instruction ids")]
        kwargs = fields.list_of("kwargs", dict, "objects, one for each instruction")
        if len(ids) != len(kwargs):
            raise fields.error(f"{len(ids)} instructions but {len(kwargs)} `kwargs`. Give one object for each.")
        kwargs = [{name: whole_number(value) for name, value in given.items()} for given in kwargs]
        item = cls.published({"key": key, "prompt": "", "instruction_id_list": ids, "kwargs": kwargs})
        for instruction, arguments in zip(item.instruction_ids, item.kwargs, strict=True):
            if problem := instruction_problem(instruction, arguments, key):
                raise fields.error(problem)
        for problem, word in (found for arguments in item.kwargs for found in misread_words(arguments)):
            raise fields.error(f"`kwargs` has {word[:40]!r}. {problem}")
        return replace(item, messages=messages, group=group or item.group)

    @classmethod
    def published(cls, row: Json) -> Self:
        """From a row of the data set itself."""
        ids = tuple(row["instruction_id_list"])
        kwargs = tuple({name: value for name, value in given.items() if value is not None} for given in row["kwargs"])
        return cls("ifeval", str(row["key"]), conversation(row["prompt"]), ids[0].split(":")[0], ids, kwargs)

    @classmethod
    def prepare(cls, items: Sequence[Self], context: Context) -> None:
        workers = context.workers
        worker = _worker(workers)
        worker.self_test()
        if not any(NEEDS_PUNKT.intersection(item.instruction_ids) for item in items):
            return
        cache = user_cache() / "nltk_data"
        folders = [workers.data_dir / "nltk_data", cache] if workers.data_dir else [cache]
        find: Call = ("find_punkt", [list(map(str, folders))])
        if not worker.call(*find):
            fetch_punkt(cache)
            if not worker.call(*find):
                raise no_punkt(f"NLTK cannot read what was saved in {cache}")
        worker.self_test(find, _SENTENCES_SELF_TEST)

    def verdict(self, answer: str, context: Context) -> IfevalVerdict:
        timed_out: set[int] = set()

        def followed(nth: int, loose: bool) -> bool:
            call = [self.prompt, self.instruction_ids[nth], self.kwargs[nth], answer, loose, nth == 0]
            try:
                return nth not in timed_out and _worker(context.workers).call("followed", call, SECONDS)
            except OverLimit:
                timed_out.add(nth)
                return False
            except CheckRaised:
                return False

        strict, loose = ([followed(nth, loose) for nth in range(len(self.kwargs))] for loose in (False, True))
        rules = zip(self.instruction_ids, strict, loose, strict=True)
        return IfevalVerdict(
            answered=bool(answer.strip()),
            correct=all(strict),
            timed_out=bool(timed_out),
            ifeval=Passes(
                strict=Pass(prompt=all(strict), instructions=strict), loose=Pass(prompt=all(loose), instructions=loose)
            ),
            rules=[Rule(id=name, strict=strictly, loose=loosely) for name, strictly, loosely in rules],
        )

    def rules_since(self) -> int:
        return 1

    def replica_excuse(self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: Workers) -> str | None:
        if capped and theirs.as_json() | {"answered": ours.answered} == ours.as_json():
            return "the reference calls a capped reply unanswered"
        return None

    def as_json(self) -> Json:
        fields = super().as_json() | {"kwargs": list(self.kwargs)}
        # The verdict's `rules` name the instructions.
        del fields["instruction_ids"]
        return fields

    @classmethod
    def from_json(cls, row: Json) -> Self:
        return super().from_json(row | {"instruction_ids": [rule["id"] for rule in row["rules"]]})


def _worker(workers: Workers) -> Worker:
    return workers.get("ifeval", [_SELF_TEST])
