"""A run's items, as the page lists them."""

from urllib.parse import quote

from devicemark.core.result import Pick, Result
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json, whole_characters
from devicemark.tasks.ifeval import IfevalVerdict


def items_of(run: RunFolder) -> list[Json]:
    return [_item(result, run.line(result), run.config.system) for result in run.results]


def _item(result: Result, line: Json, system: str | None) -> Json:
    test = whole_characters(result.test)
    fields = {
        "id": f"{quote(test, safe='')}/{whole_characters(result.key)}",
        "test": test,
        "key": result.key,
        "correct": result.correct,
        "cause": result.cause,
        "facts": " · ".join(_facts(result, line)),
        "system": result.system or system,
        "prompt": result.prompt or _lines(line.get("ctx")),
        "thinking": result.thinking,
        "answer": result.answer,
        "options": _options(result, line),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _facts(result: Result, line: Json) -> list[str]:
    named = {"read as": "parsed", "gold": "gold", "check:": "check"}
    facts = [f"{words} {line[name]}" for words, name in named.items() if line.get(name) is not None]
    if line.get("missing"):
        facts.append("no reply was given")
    if result.generated_tokens is not None:
        facts.append(f"{result.generated_tokens:,} tokens")
    if result.thinking_tokens:
        facts.append(f"{result.thinking_tokens:,} of thought")
    if result.thought_cut:
        facts.append("thought cut at the budget")
    if result.capped:
        facts.append("capped")
    if result.seconds is not None:
        facts.append(f"{result.seconds:,.2f} s")
    if isinstance(result.verdict, IfevalVerdict):
        facts += (f"{'✓' if rule.strict else '✗'} {rule.id}" for rule in result.verdict.rules)
    return facts


def _lines(context: object) -> str | None:
    """A likelihood question has one context, or one for each option."""
    if context is None:
        return None
    return "\n".join(map(str, context)) if isinstance(context, list) else str(context)


def _options(result: Result, line: Json) -> str | None:
    if not isinstance(result.verdict, Pick):
        return None
    endings = line.get("endings")
    texts = dict(enumerate(endings)) if isinstance(endings, list) else {}
    return "\n".join(
        f"{'gold' if nth == result.verdict.label else '':4} {likelihood:8.2f} {texts.get(nth, '')}"
        for nth, likelihood in enumerate(result.verdict.loglikelihoods)
    )
