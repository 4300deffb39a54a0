"""The lines of items.jsonl for a likelihood suite."""

from devicemark.core.reply import Reply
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


def suite_line(question: Question, reply: Reply) -> Json:
    line = question_fields(question) | reply.as_json()
    if question.judge:
        parsed, correct = question.judge(line["answer"])
        return line | {"parsed": parsed, "correct": correct}
    picks = {
        "pred": recompute.pick(line, "acc"),
        "pred_norm": recompute.pick(line, "acc_norm") if question.norm else None,
    }
    return line | picks | {"correct": recompute.is_right(line, question.metric)}
