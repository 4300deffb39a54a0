"""One folder of a chat battery: its config, its requests and its grading."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from devicemark.batteries.battery import Battery
from devicemark.chat.thought import Closing, Thoughts
from devicemark.core.config import ChatConfig, RunConfig
from devicemark.core.item import ReplyId
from devicemark.core.messages import with_default_system
from devicemark.core.notices import Deviation, Notice
from devicemark.core.reply import Reply
from devicemark.core.request import Decoding, Request
from devicemark.core.spec import RunSpec
from devicemark.core.timing import seconds_at
from devicemark.runner.command import command_line
from devicemark.runner.grade import grade, grade_all, relabel_if_it_thinks
from devicemark.runner.same_model import SameModel, greedy
from devicemark.runtimes.base import Runtime
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.store import journal
from devicemark.store.deviations import deviations_of_options
from devicemark.store.journal import GREEDY_JOURNAL, Replies
from devicemark.store.writer import Target
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


class ChatRun:
    """A `PlannedRun`. `spec` has one thinking budget or none, and `system` is its system prompt's text."""

    def __init__(
        self,
        spec: RunSpec,
        target: Target,
        runtime: Runtime,
        battery: Battery,
        system: str | None,
        scorer: Scorer,
        reporter: Reporter,
    ) -> None:
        self.target, self.runtime, self.budget = target, runtime, spec.thinking_budget
        self.spec, self._battery, self._system, self._scorer, self._reporter = spec, battery, system, scorer, reporter
        self._items = {item.id: item for item in battery.items}
        self.order, self.thinking = replace(battery.order, samples=spec.sampling.samples), spec.chat.thinking == "on"
        self._decoding = Decoding(spec.chat.max_tokens, self.thinking, spec.sampling.settings)
        self.same_model = SameModel(runtime, runtime.server) if runtime.server else None

    def command(self, limit: int | None = None) -> str:
        # The system prompt is in setup.json alone, so that a copy without text has one place to remove it from.
        resolved = self.runtime.info.flags | {"system_file": self._system and "system.txt"}
        return command_line(["run"], vars(self.spec).values(), resolved | ({"limit": limit} if limit else {}))

    def describe_prefix(self, limit: int) -> Json:
        return self._battery.limited(limit).describe()

    def request_hash(self, item: ReplyId) -> str:
        return self.request(item).sha256

    def request(self, item: ReplyId) -> Request:
        asked = self._items[item[:2]]
        return Request(item, with_default_system(asked.messages, self._system), self._decoding, tools=asked.tools)

    def wrote(self, folder: Path, stored: RunConfig, replies: Replies) -> bool:
        """A local model's hash is in the identity. A server's name for its model proves nothing, so it is asked."""
        if not self.same_model or not (by_request := self._by_request(stored, replies)):
            return True
        if self._decoding.sampling and not (by_request := self._greedy_replies(folder)):
            return False
        self._reporter.say("Asking the server for some stored replies again, to see if it holds the same weights.")
        profile = self.runtime.profile
        self.runtime.configure(self.thinking, stored.chat)
        is_same = self.same_model.wrote(by_request, stored.repeatability)
        # `configure` took the thinking mode from the folder, which may not hold for other weights.
        self.runtime.profile = profile
        return is_same

    def keep_evidence(self, folder: Path) -> None:
        """A server need not repeat a sample, so the greedy replies that it gave along the way are kept too."""
        if self.same_model and self._decoding.sampling and not self._greedy_replies(folder):
            replies = {request.item: reply for request, reply in self.same_model.reference.items()}
            journal.append(folder, replies, self.request_hash, GREEDY_JOURNAL)

    def _greedy_replies(self, folder: Path) -> dict[Request, Reply]:
        ours = {self.request_hash(item): item for item in self._items}
        entries = (entry for entry in journal.read_entries(folder, GREEDY_JOURNAL) if entry.request_sha256 in ours)
        return {greedy(self.request(ours[entry.request_sha256])): entry.reply for entry in entries}

    def configure(self, stored: RunConfig | None) -> RunConfig:
        chat, battery = self.runtime.configure(self.thinking, stored.chat if stored else None), self._battery
        self._splitter, self._call_opener = self.runtime.profile.splitter(self.thinking), chat.call_opener
        config = RunConfig(
            **self.runtime.info.describe(),
            **battery.describe(),
            limit_rule=battery.limit_rule,
            thinking=self.runtime.profile.label(self.thinking),
            max_tokens=self.spec.chat.max_tokens,
            thinking_budget=self.budget,
            notices=self._notices(chat),
            deviations=deviations_of_options(battery.version, battery.limit, cap=self.spec.chat.max_tokens),
            chat=chat if self.budget is None else self._with_closing(chat, self.budget, stored),
            repeatability=stored.repeatability if stored else "exact" if self.same_model else None,
        )
        if chat.bos_missing:
            config.deviations = [*config.deviations, Deviation(code="no_bos")]
        if self._decoding.sampling:
            config.sampling, config.samples = self._decoding.sampling, self.order.samples
        if self._system:
            config.system, config.system_sha256 = self._system, self.target.identity.system_sha256
        return config

    def confirm_model(self) -> None:
        if self.same_model:
            self.same_model.end()

    def describe_runtime(self) -> Json:
        return self.runtime.describe()

    def reused(self, reply: Reply) -> Reply:
        if isinstance(self.runtime, TemplateRuntime) and not reply.thought_cut:
            # The other run may have had other markers.
            reply = replace(reply, thinking_tokens=None, thought_cut=None)
        return self.with_counts(reply)

    def grade(self, item: ReplyId, reply: Reply) -> Json:
        return grade(self._items[item[:2]], None, reply, self._splitter, self._scorer, self._call_opener)

    def grade_all(self, config: RunConfig, replies: Replies) -> list[Json]:
        items = [item for item in self._battery.items if item.id in replies]
        splitter = relabel_if_it_thinks(config, self._splitter, list(replies.values()))
        if splitter.thinking and isinstance(self.runtime, TemplateRuntime):
            # Only all the replies together may show their markers, so some thoughts are not counted yet.
            thoughts = replace(self.thoughts, splitter=splitter.having_seen(replies.values()))
            counted = ((item, _with_thinking_tokens(reply, thoughts)) for item, reply in replies.items())
            replies = {item: replace(reply, thinking_tokens=reply.thinking_tokens or 0) for item, reply in counted}
        return grade_all(config, items, replies, splitter, self._scorer)

    def with_counts(self, reply: Reply) -> Reply:
        """Adds what depends on where its thought ends."""
        if self._splitter.thinking:
            reply = _with_thinking_tokens(reply, self.thoughts if isinstance(self.runtime, TemplateRuntime) else None)
        if not (timeline := reply.timeline):
            return reply
        start = self.thoughts.answer_start(reply)
        return replace(
            reply,
            first_token_seconds=timeline[0][1],
            first_answer_seconds=seconds_at(timeline, start) if start else None,
            seconds=seconds_at(timeline, reply.generated_tokens or 0),
        )

    @cached_property
    def thoughts(self) -> Thoughts:
        assert isinstance(self.runtime, TemplateRuntime)
        return Thoughts(self._splitter, self.runtime.backend.encode, self.runtime.backend.decode)

    @cached_property
    def closing(self) -> Closing:
        assert isinstance(self.runtime, TemplateRuntime)
        return self.runtime.closing(self.spec.budget.budget_message or "")

    def _with_closing(self, chat: ChatConfig, budget: int, stored: RunConfig | None) -> ChatConfig:
        ids, cap = list(self.closing.ids), self.spec.chat.max_tokens
        if budget + len(ids) >= cap:
            raise DevicemarkError(
                f"A budget of {budget} and the {len(ids)} closing tokens leave no room for an answer under the "
                f"cap of {cap}. Give a smaller --thinking-budget, or `none` for no budget."
            )
        if stored and stored.chat and stored.chat.closing_ids != ids:
            raise DevicemarkError(
                f"The thoughts in {self.target.path} were closed with other tokens. Choose another --name or --out."
            )
        message = self.spec.budget.budget_message
        return chat.model_copy(
            update={"closing_ids": ids, "closing_text": self.closing.text, "budget_message": message}
        )

    def _notices(self, chat: ChatConfig) -> list[Notice]:
        if chat.mode == "none" and (self.thinking or self.budget is not None):
            asked, remedy = (
                ("--thinking on", "Use --thinking off") if self.budget is None else ("a budget", "Leave it out")
            )
            raise DevicemarkError(
                f"{self.runtime.info.model} has no thinking mode, so {asked} cannot apply. "
                f"{remedy}. If it does think, say so with --thinking-mode always and --markers."
            )
        notices = []
        if chat.mode == "always":
            notices.append(Notice(code="always_thinks"))
        if self.spec.chat.thinking == "both":
            notices.append(Notice(code="no_switch"))
        if self._decoding.sampling and self.runtime.has_own_sampler:
            notices.append(Notice(code="own_sampler"))
        if chat.bos_missing:
            notices.append(Notice(code="keeps_no_bos"))
        if self._system and (own := sum(item.system is not None for item in self._battery.items)):
            notices.append(Notice(code="item_system_prompts", count=own))
        return notices

    def _by_request(self, stored: RunConfig, replies: Replies) -> dict[Request, Reply]:
        """A reply that a budget cut came from two requests: one for its thought, and one for its answer."""
        by_request = {}
        closing = len(stored.chat.closing_ids or ()) if stored.chat else 0
        for request, reply in ((self.request(item), replies[item]) for item in replies if item[:2] in self._items):
            if not reply.thought_cut:
                by_request[request] = reply
                continue
            ids, length = reply.token_ids or [], reply.thinking_tokens or 0
            if length:
                by_request[request.with_max_tokens(length)] = replace(reply, token_ids=ids[:length], capped=True)
            by_request[replace(request, prefill=tuple(ids[: length + closing]))] = reply
        return by_request


def _with_thinking_tokens(reply: Reply, thoughts: Thoughts | None) -> Reply:
    if reply.thinking_tokens is None and thoughts:
        reply = replace(reply, thinking_tokens=thoughts.length(reply))
    return replace(reply, thought_cut=bool(reply.thought_cut))
