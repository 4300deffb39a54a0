"""Checks by teacher forcing that a model would have written each token of the replies, and ended them there."""

from collections.abc import Iterator

from devicemark.chat.families import KNOWN_MARKERS
from devicemark.core.config import RunConfig
from devicemark.core.item import label
from devicemark.runtimes.base import ModelInfo
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.verifier.report import ForcingSummary, Report
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.teacher_forcing.run import ForcedRun, why_not_forceable
from devicemark.verifier.teacher_forcing.tolerance import quantization_of, tolerance_for


def check_authorship(run: RunFolder, report: Report, model: ReferenceModel | None) -> None:
    """Also lists the claims of the folder that no check confirms."""
    unchecked = report.not_checked
    if model:
        check_replies(run, report, model)
    elif run.is_likelihood:
        unchecked.append("that the named model produced these results: only running it again can show that")
    else:
        how = "verify with --model M" if run.has_text else "verify the folder that has their text with --model M"
        unchecked.append(f"that the named model wrote these replies: to check that, {how}")
    if not (report.reading or run.is_likelihood):
        unchecked.append(
            "the counts of tokens in replies and thoughts, and the prompt, stop tokens and closing tokens in setup.json"
        )
    elif report.reading and run.config.counts_from_text:
        unchecked.append("`generated_tokens`, which another tool counted again from the text")
    unchecked.append("the runtime, dtype, hardware, packages, times and memory, which only the folder states")


def check_replies(run: RunFolder, report: Report, model: ReferenceModel) -> None:
    try:
        if why := why_not_forceable(run) or _other_weights(run.config, model.info):
            raise DevicemarkError(why)
        forced = ForcedRun(run, model)
    except DevicemarkError as error:
        report.unproven.append(f"that {model.info.model} wrote the replies. {error}")
        return
    report.notes += _notes(forced)
    _check_description(forced, report)
    tolerance = tolerance_for(run.config, model.info, forced.sampled)
    passed: dict[str, list[float]] = {}
    for result in forced.with_progress():
        step, fault = forced.check(result, tolerance)
        if fault:
            report.item_problem(result.id, fault)
        else:
            passed[label(result.id)] = step.gaps()
    if tolerance.too_many_wide([gap for gaps in passed.values() for gap in gaps]):
        for item in [item for item, gaps in passed.items() if max(gaps, default=0) > tolerance.usual]:
            report.problems.append(
                f"{item}: a token lies {max(passed.pop(item)):.2g} below the model's first choice in logits, and the "
                "run has more such tokens than rounding explains"
            )
    items, gaps = [label(result.id) for result in forced.sampled], [gap for one in passed.values() for gap in one]
    ties = [gap for gap in gaps if gap > 0]
    widest = round(max(ties, default=0), 4)
    report.reading = ForcingSummary(model.info.model, tolerance.name, items, len(passed), len(gaps), len(ties), widest)
    summary = f"{model.info.model} would have written {len(passed)} of the {len(items)} replies that were checked"
    if passed:
        summary += f": each of their {len(gaps):,} tokens was "
        summary += "the one that the seed draws" if run.config.sampling else "its first choice"
    if ties:
        summary += f", but for {len(ties):,} within the rounding of {tolerance.name}"
        summary += f" (at most {widest:.2g} below it in logits)"
    report.checked.append(summary)
    if cut := [label(result.id) for result in forced.sampled if result.ended_by_runtime]:
        report.unproven.append(f"where these replies end, since a runtime is said to have cut them off: {some(cut)}")
    if others := len(forced.results) - len(forced.sampled):
        report.gap("the replies outside the sample", f"who wrote the other {counted(others, 'reply', 'replies')}")
    if missing := len(run.results) - len(forced.results):
        report.notes.append(f"{counted(missing, 'item has', 'items have')} no reply to check, and no credit.")


def _check_description(forced: ForcedRun, report: Report) -> None:
    config, model = forced.run.config, forced.model
    for name in ("backend", "quantization") if _is_same_gguf(config, model.info) else ():
        if getattr(config, name) != getattr(model.info, name):
            report.problems.append(f"setup.json has the hash of {model.info.model}, but another `{name}`")
    if config.chat is None:
        return
    own = forced.chat | {"stop_token_ids": sorted(set(model.token_ids(tuple(config.chat.stop_tokens))))}
    differing = [
        name for name, value in config.chat.as_json().items() if value is not None and own.get(name, value) != value
    ]
    # Another copy of the model may have another template, and another release may have read a template otherwise.
    fixed = {"closing_ids", "closing_text", "stop_token_ids"}
    if config.chat.template_sha256 == model.template.sha256:
        fixed |= {"rendered", "pinned_date"}
    report.problems += [f"`chat.{name}` in setup.json is not the model's" for name in differing if name in fixed]
    if others := [f"`chat.{name}`" for name in differing if name not in fixed]:
        report.not_checked.append(f"{some(others)} in setup.json: the model's own differ, and were used instead")


def _is_same_gguf(config: RunConfig, model: ModelInfo) -> bool:
    return bool(config.model_sha256) and config.model_sha256 == model.sha256 and model.backend == "gguf"


def _other_weights(config: RunConfig, model: ModelInfo) -> str | None:
    """The quantizations must match: a tolerance wide enough for another one would also pass forged replies."""
    stated, given = quantization_of(config.quantization), quantization_of(model.quantization)
    if _is_same_gguf(config, model) or (stated or "").lower() == (given or "").lower():
        return None
    if stated:
        return (
            f"setup.json says that they are from a {stated:.40} copy, which chooses other tokens. Give --model that "
            "GGUF, or measure how far the copy strays with `devicemark agreement`."
        )
    if config.backend in ("transformers", "gguf", "vllm"):
        return f"They are not from a {given} copy, which chooses other tokens. Give --model the original."
    return None


def _notes(forced: ForcedRun) -> Iterator[str]:
    """What may explain a failure, and what was taken from the folder unchecked."""
    config, chat, model, given = forced.run.config, forced.run.config.chat, forced.model, forced.model.info
    if config.revision and given.revision and config.model == given.model and config.revision != given.revision:
        yield f"The run names the revision {config.revision}, not {given.revision}. If you trust it, add --revision."
    elif config.model != given.model or config.model_sha256 not in (None, given.sha256):
        yield f"The replies were checked on {given.model}, which is not the copy that the run names, {config.model}."
    if chat and chat.template_sha256 not in (None, model.template.sha256):
        yield "The run had another chat template. The prompts were rendered with the model's own."
    markers = forced.profile.markers
    if config.thinks and markers and markers not in (*KNOWN_MARKERS, model.profile.markers):
        yield f"Only the folder states that a thought lies between {markers.open!r} and {markers.close!r}."
    if chat and chat.budget_message:
        yield f"At the thinking budget this was fed in, not written by the model: {chat.budget_message!r}"
