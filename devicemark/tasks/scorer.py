"""One verdict for any item, in bounded time and memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from devicemark.checks import letters
from devicemark.checks.boxes import last_box
from devicemark.checks.ifeval_arguments import NEEDS_PUNKT
from devicemark.checks.punkt import fetch_punkt, no_punkt
from devicemark.checks.worker import Call, CheckRaised, OverLimit, Worker
from devicemark.records import Item
from devicemark.support.data import Json, json_hash
from devicemark.support.files import user_cache

MATH_SECONDS, INSTRUCTION_SECONDS = 5.0, 2.0
# Between them these load all that a check would otherwise load in the middle of an answer.
_MATH_TRIALS: list[Call] = [("equal", ["\\frac{1}{2}", "0.5"]), ("equal", ["(x+1)^2", "x^2+2x+1"])]
_IFEVAL_TRIAL: Call = (
    "followed",
    ["", "language:response_language", {"language": "en"}, "It is raining.", False, True],
)
_SENTENCES_TRIAL: Call = (
    "followed",
    ["", "length_constraints:number_sentences", {"relation": "at least", "num_sentences": 2}, "Go. Do.", False, True],
)


class Scorer:
    """Entering it proves that every scorer which these items need is in working order."""

    def __init__(self, items: Sequence[Item], data_dir: Path | None = None) -> None:
        self._tests = {item.test for item in items}
        self._needs_punkt = any(NEEDS_PUNKT.intersection(item.instruction_ids) for item in items)
        self._data_dir = data_dir
        self._math = Worker("math", _MATH_TRIALS)
        self._ifeval = Worker("ifeval", [_IFEVAL_TRIAL])
        self._verdicts: dict[str, Json] = {}

    def __enter__(self) -> Self:
        try:
            self._check()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._math.close()
        self._ifeval.close()

    def verdict(self, item: Item, answer: str) -> Json:
        key = json_hash([repr(item), answer])
        if key not in self._verdicts:
            scorers = {"ifeval": self._ifeval_verdict, "mmlu_pro": letters.verdict, "math": self._math_verdict}
            self._verdicts[key] = scorers[item.test](item, answer)
        return self._verdicts[key]

    def right_without_guards(self, item: Item, answer: str) -> bool:
        """The reference's MATH verdict, which is math-verify's alone: none of our spelling, units or guards."""
        try:
            return bool(self._math.call("equal_without_guards", [item.gold, last_box(answer) or ""], MATH_SECONDS))
        except (OverLimit, CheckRaised):
            return False

    def _check(self) -> None:
        if "math" in self._tests:
            self._math.prove()
        if "ifeval" in self._tests:
            self._ifeval.prove()
        if self._needs_punkt:
            self._load_punkt()

    def _load_punkt(self) -> None:
        cache = user_cache() / "nltk_data"
        folders = [self._data_dir / "nltk_data", cache] if self._data_dir else [cache]
        find: Call = ("find_punkt", [list(map(str, folders))])
        if not self._ifeval.call(*find):
            fetch_punkt(cache)
            if not self._ifeval.call(*find):
                raise no_punkt(f"NLTK cannot read what was saved in {cache}")
        self._ifeval.prove(find, _SENTENCES_TRIAL)

    def _math_verdict(self, item: Item, answer: str) -> Json:
        box = last_box(answer)
        if not box:
            return {"answered": False, "correct": False, "parsed": None, "parsed_how": None}
        verdict = {"answered": True, "correct": False, "parsed": box, "parsed_how": "boxed"}
        try:
            return verdict | {"correct": box == item.gold or self._math.call("equal", [item.gold, box], MATH_SECONDS)}
        except OverLimit:
            return verdict | {"timed_out": True}
        except CheckRaised:
            return verdict

    def _ifeval_verdict(self, item: Item, answer: str) -> Json:
        timed_out: set[int] = set()

        def followed(nth: int, loose: bool) -> bool:
            call = [item.prompt, item.instruction_ids[nth], item.kwargs[nth], answer, loose, nth == 0]
            try:
                return nth not in timed_out and self._ifeval.call("followed", call, INSTRUCTION_SECONDS)
            except OverLimit:
                timed_out.add(nth)
                return False
            except CheckRaised:
                return False

        strict, loose = ([followed(nth, loose) for nth in range(len(item.kwargs))] for loose in (False, True))
        rules = zip(item.instruction_ids, strict, loose, strict=True)
        return {
            "answered": bool(answer.strip()),
            "correct": all(strict),
            "ifeval": {
                "strict": {"prompt": all(strict), "instructions": strict},
                "loose": {"prompt": all(loose), "instructions": loose},
            },
            "rules": [{"id": name, "strict": strictly, "loose": loosely} for name, strictly, loosely in rules],
        } | ({"timed_out": True} if timed_out else {})
