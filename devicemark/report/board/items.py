"""A run's items, as the page lists them."""

from urllib.parse import quote

from devicemark.core.result import Pick, Result
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json, whole_characters
from devicemark.tasks.ifeval import IfevalVerdict


def items_of(run: RunFolder) -> list[Json]:
    return [_item(row, run.line(row), run.config.system) for row in run.results]


def _item(row: Result, line: Json, system: str | None) -> Json:
    test = whole_characters(row.test)
    fields = {
        "id": f"{quote(test, safe='')}/{whole_characters(row.key)}",
        "test": test,
        "key": row.key,
        "correct": row.correct,
        "cause": row.cause,
        "facts": " · ".join(_facts(row, line)),
        "system": row.system or system,
        "prompt": row.prompt or _lines(line.get("ctx")),
        "thinking": row.thinking,
        "answer": row.answer,
        "options": _options(row, line),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _facts(row: Result, line: Json) -> list[str]:
    named = {"read as": "parsed", "gold": "gold", "check:": "check"}
    facts = [f"{words} {line[name]}" for words, name in named.items() if line.get(name) is not None]
    if line.get("missing"):
        facts.append("no reply was given")
    if row.generated_tokens is not None:
        facts.append(f"{row.generated_tokens:,} tokens")
    if row.thinking_tokens:
        facts.append(f"{row.thinking_tokens:,} of thought")
    if row.thought_cut:
        facts.append("thought cut at the budget")
    if row.capped:
        facts.append("capped")
    if row.seconds is not None:
        facts.append(f"{row.seconds:,.2f} s")
    if isinstance(row.verdict, IfevalVerdict):
        facts += (f"{'✓' if rule.strict else '✗'} {rule.id}" for rule in row.verdict.rules)
    return facts


def _lines(context: object) -> str | None:
    """A likelihood question has one context, or one for each option."""
    if context is None:
        return None
    return "\n".join(map(str, context)) if isinstance(context, list) else str(context)


def _options(row: Result, line: Json) -> str | None:
    if not isinstance(row.verdict, Pick):
        return None
    endings = line.get("endings")
    texts = dict(enumerate(endings)) if isinstance(endings, list) else {}
    return "\n".join(
        f"{'gold' if nth == row.verdict.label else '':4} {likelihood:8.2f} {texts.get(nth, '')}"
        for nth, likelihood in enumerate(row.verdict.loglikelihoods)
    )
