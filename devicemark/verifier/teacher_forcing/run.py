"""One run under teacher forcing: each reply's prompt, text and limits, and the first fault that the model shows."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from devicemark.chat.families import COMMON_STOP_TOKENS, KNOWN_MARKERS
from devicemark.chat.split import Splitter
from devicemark.chat.thought import Prefix, Thoughts
from devicemark.core.item import label
from devicemark.core.options import ChatOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.reply import Reply
from devicemark.core.result import Result
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.store.folder import RunFolder
from devicemark.store.items import split_reply
from devicemark.support.data import whole_characters
from devicemark.support.errors import DevicemarkError, counted
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.teacher_forcing.search import Bounds, Step, TokenSearch
from devicemark.verifier.teacher_forcing.text import TextMatcher
from devicemark.verifier.teacher_forcing.tolerance import Tolerance

_SECONDS_BETWEEN_LINES = 15
_TOKENS_QUOTED = 8


def why_not_forceable(run: RunFolder) -> str | None:
    if run.is_likelihood:
        return "It is a likelihood suite, which has no replies to check. Run it again, and `compare` the two."
    if any(result.prompt is None or result.answer is None for result in run.results):
        return "This copy holds no text. Ask for the folder that it was exported from."
    if run.config.backend in ("server-chat", "replies") and any(result.tools for result in run.results):
        return "Its tool calls may have come from a server, which keeps neither their tokens nor their exact text."
    if any(notice.code == "own_sampler" for notice in run.config.notices) or (
        run.config.samples > 1 and not run.config.sampling
    ):
        return "Its samples were drawn by another program's sampler, whose choices cannot be made again."
    return None if any(map(_has_a_reply, run.results)) else "It has no replies."


def _has_a_reply(result: Result) -> bool:
    return bool(not result.missing or result.thinking or result.answer)


class ForcedRun:
    """Raises before any weights are loaded if the run's prompts or settings do not fit this model."""

    def __init__(self, run: RunFolder, model: ReferenceModel) -> None:
        self.run, self.model, config = run, model, run.config
        # Only what a run's options can set is taken from the folder: the thinking mode and the markers.
        stated, switched = config.chat, model.profile.switch and config.thinking in ("on", "off")
        mode = "switchable" if switched else "always" if config.thinks else "none"
        options = ChatOptions.pick({"thinking_mode": mode, "markers": stated and stated.markers})
        runtime = TemplateRuntime(model.backend, options)
        if config.sampling and model.info.backend == "gguf":
            raise DevicemarkError("Drawing a sample again needs every logit. Give --model in Hugging Face's layout.")
        if config.call_opener or any(result.tools for result in run.results):
            runtime.expect_tools()
        # The `chat` of setup.json, as a run of this model would have written it.
        self.chat = runtime.configure(config.thinks, stated if config.backend == "gguf" else None).as_json()
        self.profile, self.cap = runtime.profile, config.max_tokens or PROTOCOL_CAP
        self.results = list(filter(_has_a_reply, run.results))
        self.sampled = model.sample(self.results)
        self._prompts = {result.id: self._prompt(runtime, result) for result in self.sampled}
        closing = None if config.thinking_budget is None else runtime.closing((stated and stated.budget_message) or "")
        self.chat |= {"closing_ids": closing and list(closing.ids), "closing_text": closing and closing.text}
        self._closing_ids = closing.ids if closing else ()
        # Otherwise a server or another tool split the replies, and counted in its own way.
        self._is_raw = not run.is_foreign and config.backend not in ("server-chat", "replies")

    def with_progress(self) -> Iterator[Result]:
        """Yields the sampled results."""
        self.model.reporter.say(f"{self.run.name}: checking {counted(len(self.sampled), 'reply', 'replies')}.")
        shown = time.monotonic()
        for done, result in enumerate(self.sampled, 1):
            yield result
            if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                self.model.reporter.say(f"{done}/{len(self.sampled)}")

    def search(self, result: Result, tolerance: Tolerance, strict: bool = True) -> TokenSearch:
        """Unless `strict`, a capped reply may have any number of tokens."""
        model, prompt = self.model, self._prompts[result.id]
        stop_ids = model.token_ids(self.profile.stop_tokens)
        may_stop_anywhere = result.ended_by_runtime or (result.capped and not strict)
        bounds = Bounds(
            stop_ids,
            frozenset(stop_ids + model.token_ids(COMMON_STOP_TOKENS)),
            most_tokens=min(self.cap, model.backend.context - len(prompt)) if model.backend.context else self.cap,
            may_end_itself=not result.capped,
            cut_off_at=0 if may_stop_anywhere else None if result.capped is False else self.cap,
            inserted_at=result.thinking_tokens if result.thought_cut else None,
            inserted_ids=self._closing_ids,
        )
        # A run's replies may have shown other markers than were assumed.
        matcher = TextMatcher(*_texts(result), (*self._splitter(result).markers, *KNOWN_MARKERS), model.tokenizer)
        return TokenSearch(model.predictor, prompt, matcher, bounds, tolerance, self.run.request(result).draws)

    def check(self, result: Result, tolerance: Tolerance) -> tuple[Step, str | None]:
        """The tokens as far as the model would have written them, and the first fault."""
        search = self.search(result, tolerance)
        step = search.agreed_prefix()
        if search.is_complete(step):
            return step, next(self._faults(result, step), None)
        before = f", after {self._text(step.tokens()[-_TOKENS_QUOTED:])!r}" if step.length else ""
        return step, f"at token {step.length + 1}{before}, {self._divergence(search, step)}"

    def _divergence(self, search: TokenSearch, step: Step) -> str:
        if step.length >= search.bounds.most_tokens:
            return "it goes on past the cap, or the model's context"
        if search.bounds.inserted_token(step.length) is not None:
            return "it lacks what was fed in at the thinking budget"
        prediction, is_at_end = search.predict(step), search.matcher.is_complete(step.state)
        model_ends = prediction.first in search.bounds.end_ids
        if model_ends and is_at_end:
            return "the model ends it, so the cap did not"
        has = "ends" if is_at_end else f"has {self._text([prediction.guess])!r}"
        wants = "end it" if model_ends else f"write {self._text([prediction.first])!r}"
        by = f", by {prediction.guess_gap:.2g} in logits" if 0 < prediction.guess_gap < math.inf else ""
        return f"it {has}, but the model would {wants}{by}"

    def _faults(self, result: Result, step: Step) -> Iterator[str]:
        """Even with the model's own tokens, a thought may be passed off as the answer, or a count may be false."""
        tokens = step.tokens()[:-1] if step.ended else step.tokens()
        raw = Reply(self._text(tokens), generated_tokens=step.length, token_ids=tokens)
        splitter = self._splitter(result).having_seen([raw])
        written, (thinking, answer) = splitter.split(raw), _texts(result)
        # A wrapper stays on where the item judges it, and another tool or an earlier release may have left it on.
        may_be_wrapped = self.run.is_foreign or not splitter.thinking or result.check
        answers = (answer, splitter.split(split_reply(result)).answer) if may_be_wrapped else (answer,)
        if written.thinking != thinking or written.answer not in answers:
            yield "the model wrote this text, but its markers divide it otherwise between `thinking` and `answer`"
        if self._is_raw and written.unclosed != result.thought_unclosed:
            yield f"its thought {'never closes' if written.unclosed else 'is not left open'}, unlike `thought_unclosed`"
        count = None if self.run.config.counts_from_text or result.ended_by_runtime else result.generated_tokens
        if count is not None and abs(count - step.length) > step.slack:
            yield f"the model writes it in {step.length} tokens, not {count}"
        yield from self._budget_faults(result, step)
        # The length of a cut thought is where the closing tokens were found.
        if result.thinking_tokens is not None and not result.thought_cut:
            encode, splitter = self.model.tokenizer.tokens, splitter if splitter.thinking else _thinking(splitter)
            length = Thoughts(splitter, encode, self._text).length(raw) or 0
            # A server may or may not count the markers.
            markers = 0 if self._is_raw else max(len(encode(one.open + one.close)) for one in splitter.markers)
            if abs(result.thinking_tokens - length) > step.slack + markers:
                yield f"its thought has {length} tokens, not {result.thinking_tokens}"

    def _budget_faults(self, result: Result, step: Step) -> Iterator[str]:
        """The closing tokens must have been fed in wherever a run would feed them, and nowhere else."""
        budget, cut_at = self.run.config.thinking_budget, result.thinking_tokens
        thoughts = Thoughts(self._splitter(result), self.model.tokenizer.tokens, self._text)
        reply, latest = Prefix(step.tokens(), step.length, is_whole=True), self.cap - len(self._closing_ids) - 1
        if not result.thought_cut:
            if budget is not None and thoughts.cut(reply, budget + step.forks, latest) != "uncut":
                yield f"its thought runs on past the budget of {budget} tokens"
        elif budget is None:
            yield "its thought is said to be cut, but the run has no budget"
        elif thoughts.cut(reply, budget, latest) != cut_at:
            yield f"its thought is said to be cut at token {cut_at}, where a budget of {budget} does not cut it"

    def _text(self, tokens: list[int]) -> str:
        return self.model.tokenizer.text(tuple(tokens))

    def _splitter(self, result: Result) -> Splitter:
        splitter = self.profile.splitter(self.run.config.thinks)
        # A server may return a separate thought, though the run asked for none.
        return _thinking(splitter) if result.thinking and not self.run.config.thinks else splitter

    def _prompt(self, runtime: TemplateRuntime, result: Result) -> list[int]:
        request, context = self.run.request(result), self.model.backend.context
        ids = runtime.prompt_ids(request.messages, request.decoding.thinking, request.tools)
        if context and len(ids) >= context:
            raise DevicemarkError(f"The prompt of {label(result.id)} does not fit the model's context. Check --model.")
        return ids


def _thinking(splitter: Splitter) -> Splitter:
    return replace(splitter, thinking=True, prompt_opens_thought=False)


def _texts(result: Result) -> tuple[str, str]:
    return whole_characters(result.thinking or "").strip(), whole_characters(result.answer or "").strip()
