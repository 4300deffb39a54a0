"""One item of a likelihood suite, and its line of items.jsonl."""

from collections.abc import Callable
from dataclasses import dataclass, field

from devicemark.core.item import ItemId
from devicemark.core.reply import Reply
from devicemark.store import recompute
from devicemark.support.data import Json


@dataclass(frozen=True)
class Question:
    test: str
    key: str
    doc_hash: str
    # One context for all the options, or one for each.
    contexts: tuple[str, ...]
    endings: tuple[str, ...] = ()
    label: int | None = None
    metric: str = "acc"
    # The length that acc_norm divides by: "chars", "tokens", or None where there is no acc_norm.
    norm: str | None = "chars"
    chars: tuple[int, ...] = ()
    # ArithMark tokenizes context and ending apart. lm-eval tokenizes them as one text.
    apart: bool = True
    most_tokens: int | None = None
    facets: dict[str, str] = field(default_factory=dict)
    # Further fields of its line.
    extra: Json = field(default_factory=dict)
    # For a generated answer: the stop strings, and a function that returns the parsed answer and its correctness.
    until: tuple[str, ...] = ()
    judge: Callable[[str], tuple[str, bool]] | None = None

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    @property
    def group(self) -> str:
        return " ".join(self.facets.values())

    @property
    def pairs(self) -> list[tuple[str, str]]:
        contexts = self.contexts * len(self.endings) if len(self.contexts) == 1 else self.contexts
        return list(zip(contexts, self.endings, strict=True))

    def as_json(self) -> Json:
        """The fields that depend only on the data set."""
        fields = {"test": self.test, "key": self.key} | self.extra
        fields |= {name: getattr(self, name) for name in ("doc_hash", "metric", "norm", "facets")}
        fields["ctx"] = self.contexts[0] if len(self.contexts) == 1 else list(self.contexts)
        if self.judge is None:
            fields |= {"endings": list(self.endings), "n_choices": len(self.endings)}
            fields |= {"chars": list(self.chars), "label": self.label}
        return fields


def suite_line(question: Question, reply: Reply) -> Json:
    line = question.as_json() | reply.as_json()
    if question.judge:
        parsed, correct = question.judge(line["answer"])
        return line | {"parsed": parsed, "correct": correct}
    pred, pred_norm = recompute.pick(line, "acc"), recompute.pick(line, "acc_norm") if question.norm else None
    return line | {"pred": pred, "pred_norm": pred_norm, "correct": recompute.is_right(line, question.metric)}
