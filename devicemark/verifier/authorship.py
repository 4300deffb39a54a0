"""A model that reads the replies would have written each of their tokens, and ended them where they end."""

from devicemark.chat.families import KNOWN_MARKERS
from devicemark.core.config import RunConfig
from devicemark.core.item import label
from devicemark.runtimes.base import ModelInfo
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.verifier.replay.faults import read_reply
from devicemark.verifier.replay.model import ReadingModel
from devicemark.verifier.replay.replies import Replies, why_unreadable
from devicemark.verifier.replay.tolerance import quantization_of, tolerance_for
from devicemark.verifier.report import Reading, Report


def check_authorship(run: RunFolder, report: Report, model: ReadingModel) -> None:
    name = model.info.model
    try:
        if why := why_unreadable(run) or _other_weights(run.config, model.info):
            raise DevicemarkError(why)
        replies = Replies(run, model)
    except DevicemarkError as error:
        report.unproven.append(f"that {name} wrote the replies. {error}")
        return
    report.notes += _differences(run, replies, model)
    _check_description(run, replies, report)
    tolerance = tolerance_for(run.config, model.info, replies.drawn)
    passed: dict[str, list[float]] = {}
    for row in replies.each():
        step, fault = read_reply(replies, row, tolerance)
        if fault:
            report.problems.append(f"{label(row.id)}: {fault}")
        else:
            passed[label(row.id)] = step.gaps()
    if tolerance.too_many_wide([gap for gaps in passed.values() for gap in gaps]):
        for item in [item for item, gaps in passed.items() if max(gaps, default=0) > tolerance.usual]:
            report.problems.append(
                f"{item}: a token lies {max(passed.pop(item)):.2g} below the model's first choice in logits, and the "
                "run has more such tokens than rounding explains"
            )
    ties = [gap for gaps in passed.values() for gap in gaps if gap > 0]
    report.reading = reading = Reading(
        name,
        tolerance.name,
        items=[label(row.id) for row in replies.drawn],
        passed=len(passed),
        tokens=sum(map(len, passed.values())),
        near_ties=len(ties),
        widest_gap=round(max(ties, default=0), 4),
    )
    report.checked.append(_summary(reading))
    if cut := [label(row.id) for row in replies.drawn if row.ended_by_runtime]:
        report.unproven.append(f"where these replies end, since a runtime is said to have cut them off: {some(cut)}")
    if unread := len(replies.all) - len(replies.drawn):
        report.gap("the replies outside the sample", f"who wrote the other {counted(unread, 'reply', 'replies')}")
    if missing := len(run.results) - len(replies.all):
        report.notes.append(f"{counted(missing, 'item has', 'items have')} no reply to read, and no credit.")


def list_unchecked(run: RunFolder, report: Report) -> None:
    """What a folder states, and nothing in it or in the model can confirm."""
    if not (report.reading or run.is_likelihood):
        report.not_checked.append(
            "the counts of tokens in replies and thoughts, and the prompt, stop tokens and closing tokens in setup.json"
        )
    elif report.reading and run.config.counts_from_text:
        report.not_checked.append("`generated_tokens`, which another tool counted again from the text")
    report.not_checked.append("the runtime, dtype, hardware, packages, times and memory, which are the folder's word")


def _check_description(run: RunFolder, replies: Replies, report: Report) -> None:
    setup, given = run.config, replies.model.info
    if setup.model_sha256 and setup.model_sha256 == given.sha256 and given.backend == "gguf":
        report.problems += [
            f"setup.json has the hash of {given.model}, but another `{name}`"
            for name in ("backend", "quantization")
            if getattr(setup, name) != getattr(given, name)
        ]
    if setup.chat is None:
        return
    stated = setup.chat.as_json()
    own = replies.chat | {"stop_token_ids": sorted(set(replies.model.token_ids(tuple(setup.chat.stop_tokens))))}
    differing = [name for name, value in stated.items() if value is not None and own.get(name, value) != value]
    # Another copy of the model may have another template, and another release may have read a template otherwise.
    fixed = {"closing_ids", "closing_text", "stop_token_ids"}
    if setup.chat.template_sha256 == replies.model.template.sha256:
        fixed |= {"rendered", "pinned_date"}
    report.problems += [f"`chat.{name}` in setup.json is not the model's" for name in differing if name in fixed]
    if others := [f"`chat.{name}`" for name in differing if name not in fixed]:
        report.not_checked.append(f"{some(others)} in setup.json: the model's own differ, and were used for reading")


def _summary(reading: Reading) -> str:
    said = f"{reading.model} would have written {reading.passed} of the {len(reading.items)} replies that it read"
    if not reading.near_ties:
        return f"{said}: each of their {reading.tokens:,} tokens was its first choice" if reading.passed else said
    return (
        f"{said}: each of their {reading.tokens:,} tokens was its first choice, but for {reading.near_ties:,} within "
        f"the rounding of {reading.tolerance} (at most {reading.widest_gap:.2g} below it in logits)"
    )


def _other_weights(setup: RunConfig, model: ModelInfo) -> str | None:
    """No tolerance that lets a quantized copy's replies pass would stop a forger's."""
    stated, given = quantization_of(setup.quantization), quantization_of(model.quantization)
    is_same_file = setup.model_sha256 is not None and setup.model_sha256 == model.sha256 and model.backend == "gguf"
    if is_same_file or (stated or "").lower() == (given or "").lower():
        return None
    if stated is None:
        is_known = setup.backend in ("transformers", "gguf")
        return (
            f"They are not from a {given} copy, which chooses other tokens. Give --model the original."
            if is_known
            else None
        )
    return (
        f"setup.json says that they are from a {stated:.40} copy, which chooses other tokens. Give --model that GGUF, "
        "or measure how far the copy strays with `devicemark agreement`."
    )


def _differences(run: RunFolder, replies: Replies, model: ReadingModel) -> list[str]:
    """What may explain a failure, and what of the folder's own word was taken."""
    setup, chat, given = run.config, run.config.chat, model.info
    said = []
    if setup.revision and given.revision and setup.model == given.model and setup.revision != given.revision:
        said.append(
            f"The run names the revision {setup.revision}, not {given.revision}. If you trust it, add --revision."
        )
    elif setup.model != given.model or setup.model_sha256 not in (None, given.sha256):
        said.append(
            f"The replies were read by {given.model}, which is not the very copy that the run names, {setup.model}."
        )
    if chat and chat.template_sha256 not in (None, model.template.sha256):
        said.append("The run had another chat template. The prompts were rendered with the model's own.")
    markers = replies.profile.markers
    if run.config.thinks and markers and markers not in (*KNOWN_MARKERS, model.profile.markers):
        said.append(f"That a thought lies between {markers.open!r} and {markers.close!r} is the folder's own word.")
    if chat and chat.budget_message:
        said.append(f"At the thinking budget this was fed in, not written by the model: {chat.budget_message!r}")
    return said
