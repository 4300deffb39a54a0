"""A run's items, as the page lists them."""

from urllib.parse import quote

from devicemark.core.result import Pick, Result
from devicemark.report.formats import decimal
from devicemark.report.items import asked_text
from devicemark.stats.latency import Times
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json, whole_characters
from devicemark.tasks.ifeval import IfevalVerdict


def items_of(run: RunFolder, times: dict[str, Times]) -> list[Json]:
    """`times` are by the key of each device."""
    items = [_item(result, run.line(result), run.config.system) for result in run.results]
    for device, one in times.items():
        for item, seconds in zip(items, one.seconds, strict=True):
            words = f"{decimal(seconds, 2)} s, {one.basis}"
            item.setdefault("times", []).append({"device": device, "value": seconds, "text": words})
    return items


def _item(result: Result, line: Json, system: str | None) -> Json:
    test, context = whole_characters(result.test), line.get("ctx")
    # A likelihood question has one context, or one for each option.
    contexts = context if isinstance(context, list) else [context]
    fields = {
        "id": f"{quote(test, safe='')}/{whole_characters(result.key)}" + (f"/{result.sample}" if result.sample else ""),
        "test": test,
        "key": result.key,
        "correct": result.correct,
        "cause": result.cause,
        "has_points": any(result.tally[:4]) or None,
        "capped": result.capped or None,
        "thought_cut": result.thought_cut or None,
        "facts": " · ".join(_facts(result, line)),
        "system": result.system or system,
        "prompt": asked_text(result) or (None if context is None else "\n".join(map(str, contexts))),
        "thinking": result.thinking,
        "answer": result.answer,
        "options": _options(result, line),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _facts(result: Result, line: Json) -> list[str]:
    named = {"sample": "sample", "read as": "parsed", "gold": "gold", "check:": "check", "because": "reason"}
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
    if result.first_answer_seconds is not None:
        facts.append(f"first word of the answer after {decimal(result.first_answer_seconds, 2)} s")
    if result.seconds is not None and result.first_token_seconds is None:
        facts.append(f"{decimal(result.seconds, 2)} s")
    if isinstance(result.verdict, IfevalVerdict):
        facts += (f"{'✓' if rule.strict else '✗'} {rule.id}" for rule in result.verdict.rules)
    return facts


def _options(result: Result, line: Json) -> str | None:
    if not isinstance(result.verdict, Pick):
        return None
    endings = line.get("endings")
    texts = dict(enumerate(endings)) if isinstance(endings, list) else {}
    return "\n".join(
        f"{'gold' if nth == result.verdict.label else '':4} {likelihood:8.2f} {texts.get(nth, '')}"
        for nth, likelihood in enumerate(result.verdict.loglikelihoods)
    )
