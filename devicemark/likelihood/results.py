"""The lines of items.jsonl for a likelihood suite."""

from devicemark.likelihood.question import Question
from devicemark.store import recompute
from devicemark.support.data import Json


def question_fields(question: Question) -> Json:
    """What the data set decides, whatever the model."""
    fields: Json = {
        "test": question.test,
        "key": question.key,
        **question.extra,
        "doc_hash": question.doc_hash,
        "metric": question.metric,
        "norm": question.norm,
        "facets": question.facets,
        "ctx": question.contexts[0] if len(question.contexts) == 1 else list(question.contexts),
    }
    if question.judge is None:
        fields |= {"endings": list(question.endings), "n_choices": len(question.endings)}
        fields |= {"chars": list(question.chars), "label": question.label}
    return fields


def item_row(question: Question, result: Json) -> Json:
    """`result` is the question's line of the journal."""
    row = question_fields(question) | result
    if question.judge:
        parsed, correct = question.judge(row["answer"])
        return row | {"parsed": parsed, "correct": correct}
    picks = {
        "pred": recompute.pick(row, "acc"),
        "pred_norm": recompute.pick(row, "acc_norm") if question.norm else None,
    }
    return row | picks | {"correct": recompute.is_right(row, question.metric)}
